# Written by bilt-mm. Relative paths start where the commands are run.
custom_imports = dict(imports=["bilt_mm"])
default_scope = "mmpretrain"
randomness = dict(seed=0)

hierarchy = dict(paths=[
    ["amphibian", "frog"],
    ["bird", "gull"],
    ["bird", "jay"],
    ["bird", "owl"],
    ["mammal", "fox"],
    ["mammal", "hare"],
    ["mammal", "mole"],
], level_names=["family", "species"])
# Fitted by `bilt-mm calibrate`: the most specific answers that are right this often.
post_processor = dict(type="GeneralizedLogitPostProcessor", target_accuracy=0.95)

image_size, test_size = 32, 40
model = dict(
    type="ImageClassifier",
    backbone=dict(
        type="TimmFeatures",
        model_name="pocket_convnext",
        image_size=image_size,
        frozen=0.55,
        frozen_depthwise=True,
        init_cfg=dict(type="Pretrained", checkpoint="timm://"),
    ),
    head=dict(type="TreePriorHead", in_channels=8, hierarchy=hierarchy),
)

data_preprocessor = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True)
resizing = dict(backend="pillow", interpolation="bilinear")
train_pipeline = [
    dict(type="LoadPicture", least_side=2 * image_size),
    dict(type="RandomResizedCrop", scale=image_size, crop_ratio_range=(0.35, 1.0), **resizing),
    dict(type="RandomFlip", prob=0.5),
    dict(type="ColorJitter", brightness=0.3, contrast=0.3, saturation=0.2),
    dict(type="PackInputs"),
]
test_pipeline = [
    dict(type="LoadPicture", least_side=2 * test_size),
    dict(type="ResizeEdge", scale=test_size, edge="short", **resizing),
    dict(type="CenterCrop", crop_size=test_size),
    dict(type="PackInputs"),
]

optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys={"backbone": dict(lr_mult=0.075)}),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.04, by_epoch=False, end=2),
    dict(type="CosineAnnealingLR", by_epoch=False),
]
train_cfg = dict(by_epoch=True, max_epochs=3, val_interval=5)
sampler = dict(type="DefaultSampler")
tuning = dict(channels_last=True, precision="float32", fused=True)
default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50),
    checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=1),
)

train = dict(type="LabelTableDataset", data_root="photos", labels="table.csv", table_options=dict(file_column="file", label_columns=["family", "species"], split_column=False), hierarchy=hierarchy, group_by="site")
# No photo changes sides when others come or go. Any ids below are exceptions to chance.
test = dict(type="HeldOutSplit", dataset=train, held_out=True, by="group", fraction=0.15, seed=0)
train = dict(test, held_out=False)
val = dict(type="HeldOutSplit", dataset=train, held_out=True, by="group", fraction=0.15, seed=1, always="ada3697d161daeea")
train = dict(val, held_out=False)

loader = dict(batch_size=16, num_workers=2, sampler=dict(type="DefaultSampler", shuffle=False))
train_dataloader = dict(loader, dataset=dict(train, pipeline=train_pipeline), sampler=sampler, drop_last=True)
val_dataloader = dict(loader, dataset=dict(val, pipeline=test_pipeline))
test_dataloader = dict(loader, dataset=dict(test, pipeline=test_pipeline))
val_evaluator = dict(type="LCAMetric", hierarchy=hierarchy, topk=(1, 5))
test_evaluator = val_evaluator
val_cfg = dict()
test_cfg = dict()
