# Written by bilt-mm. Relative paths start where the commands are run.
custom_imports = dict(imports=["bilt_mm"])
default_scope = "mmpretrain"
randomness = dict(seed=0)

hierarchy = "tree.csv"
# Fitted by `bilt-mm calibrate`: the most specific answers that are right this often.
post_processor = dict(type="GeneralizedLogitPostProcessor", target_accuracy=0.95)

model = dict(
    type="ImageClassifier",
    backbone=dict(type="ResNet", depth=18, init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.a1_in1k")),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(type="LogitsTreeHead", in_channels=512, hierarchy=hierarchy),
)

image_size = 32
data_preprocessor = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True)
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="RandomResizedCrop", scale=image_size, crop_ratio_range=(0.35, 1.0)),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="ResizeEdge", scale=image_size, edge="short", interpolation="area"),
    dict(type="CenterCrop", crop_size=image_size),
    dict(type="PackInputs"),
]

optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys={"backbone": dict(lr_mult=0.25)}),
)
param_scheduler = dict(type="CosineAnnealingLR", by_epoch=False)
train_cfg = dict(by_epoch=True, max_epochs=4)
sampler = dict(type="DefaultSampler")
tuning = dict(channels_last=True, precision="float32", fused=True)
default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50),
    checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=2, save_best="lca/accuracy", rule="greater"),
)

train = dict(type="NestedFolderDataset", data_root="photos")
# No photo changes sides when others come or go. Any ids below are exceptions to chance.
test = dict(type="HeldOutSplit", dataset=train, held_out=True, by="image", fraction=0.15, seed=0)
train = dict(test, held_out=False)
val = dict(type="HeldOutSplit", dataset=train, held_out=True, by="image", fraction=0.15, seed=1, always="2d9f2b0e8b571b3a")
train = dict(val, held_out=False)

loader = dict(batch_size=18, num_workers=2, sampler=dict(type="DefaultSampler", shuffle=False))
train_dataloader = dict(loader, dataset=dict(train, pipeline=train_pipeline), sampler=sampler, drop_last=True)
val_dataloader = dict(loader, dataset=dict(val, pipeline=test_pipeline))
test_dataloader = dict(loader, dataset=dict(test, pipeline=test_pipeline))
val_evaluator = dict(type="LCAMetric", hierarchy=hierarchy, topk=(1, 5))
test_evaluator = val_evaluator
val_cfg = dict()
test_cfg = dict()
