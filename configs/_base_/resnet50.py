model = dict(
    type="ImageClassifier",
    backbone=dict(
        type="ResNet",
        depth=50,
        # torchvision's first ImageNet weights, to which the paper's learning rate belongs.
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet50.tv_in1k"),
    ),
    neck=dict(type="MaxPoolProjectionNeck", in_channels=2048, out_channels=600),
    head=dict(type="LogitsTreeHead", in_channels=600),
)
