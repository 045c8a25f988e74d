model = dict(
    type="ImageClassifier",
    backbone=dict(
        type="ResNet",
        depth=50,
        # The paper starts from torchvision's ImageNet weights: checkpoint="torchvision://resnet50".
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet50.a1_in1k"),
    ),
    neck=dict(type="MaxPoolProjectionNeck", in_channels=2048, out_channels=600),
    head=dict(type="LogitsTreeHead", in_channels=600),
)
