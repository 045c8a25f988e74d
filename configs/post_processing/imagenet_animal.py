# ImageNet's first 398 classes under WordNet, behind any checkpoint of MMPretrain's ImageNet ResNet-50.
# The outputs of the other 602 classes are ignored. Half of the validation set calibrates, and half tests.
_base_ = "../_base_/runtime.py"

data_root = "data/imagenet"
hierarchy = dict(file=f"{data_root}/imagenet_isa.txt", names=f"{data_root}/LOC_synset_mapping.txt", first_classes=398)

model = dict(
    type="ImageClassifier",
    backbone=dict(type="ResNet", depth=50),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(type="LinearClsHead", in_channels=2048, num_classes=1000),
)
post_processor = dict(type="GeneralizedLogitPostProcessor", hierarchy=hierarchy, target_accuracy=0.95)

data_preprocessor = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True)
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="ResizeEdge", scale=256, edge="short"),
    dict(type="CenterCrop", crop_size=224),
    dict(type="PackInputs"),
]
# The folders' WordNet ids tell the two classes called "crane" apart.
animals = dict(
    type="HierarchicalDataset",
    hierarchy=hierarchy,
    drop_missing=True,
    dataset=dict(type="ImageNet", data_root=data_root, data_prefix="val"),
)
half = dict(type="HeldOutSplit", dataset=animals, fraction=0.5, pipeline=test_pipeline)
loader = dict(batch_size=64, num_workers=4, sampler=dict(type="DefaultSampler", shuffle=False))
val_dataloader = dict(loader, dataset=dict(half, held_out=True))
test_dataloader = dict(loader, dataset=dict(half, held_out=False))
val_evaluator = dict(type="LCAMetric", hierarchy=hierarchy)
test_evaluator = val_evaluator
