allow_trained_images = False
custom_imports = dict(imports=[
    'bilt_mm',
])
data_preprocessor = dict(
    mean=[
        123.675,
        116.28,
        103.53,
    ],
    std=[
        58.395,
        57.12,
        57.375,
    ],
    to_rgb=True)
default_hooks = dict(
    checkpoint=dict(interval=1, max_keep_ckpts=1, type='CheckpointHook'),
    logger=dict(interval=50, type='LoggerHook'))
default_scope = 'mmpretrain'
experiment_name = 'config_23'
fit_options = dict(
    backbone='pocket_convnext',
    epochs=3,
    image_size=32,
    photos='photos',
    tree='tree.csv')
hierarchy = 'tree.csv'
image_size = 32
loader = dict(
    batch_size=16,
    num_workers=2,
    sampler=dict(shuffle=False, type='DefaultSampler'))
model = dict(
    backbone=dict(
        frozen=0.55,
        frozen_depthwise=True,
        image_size=32,
        init_cfg=dict(checkpoint='timm://', type='Pretrained'),
        model_name='pocket_convnext',
        type='TimmFeatures'),
    head=dict(hierarchy='tree.csv', in_channels=8, type='TreePriorHead'),
    type='ImageClassifier')
optim_wrapper = dict(
    optimizer=dict(lr=0.002, type='AdamW', weight_decay=0.05),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.075))))
param_scheduler = [
    dict(by_epoch=False, end=2, start_factor=0.04, type='LinearLR'),
    dict(by_epoch=False, type='CosineAnnealingLR'),
]
post_processor = dict(
    target_accuracy=0.95, type='GeneralizedLogitPostProcessor')
randomness = dict(seed=0)
resizing = dict(backend='pillow', interpolation='bilinear')
sampler = dict(type='DefaultSampler')
test = dict(
    by='image',
    dataset=dict(data_root='photos', type='NestedFolderDataset'),
    fraction=0.15,
    held_out=True,
    seed=0,
    type='HeldOutSplit')
test_cfg = dict()
test_dataloader = dict(
    batch_size=16,
    collate_fn=dict(type='default_collate'),
    dataset=dict(
        by='image',
        dataset=dict(data_root='photos', type='NestedFolderDataset'),
        fraction=0.15,
        held_out=True,
        pipeline=[
            dict(least_side=80, type='LoadPicture'),
            dict(
                backend='pillow',
                edge='short',
                interpolation='bilinear',
                scale=40,
                type='ResizeEdge'),
            dict(crop_size=40, type='CenterCrop'),
            dict(type='PackInputs'),
        ],
        seed=0,
        type='HeldOutSplit'),
    num_workers=2,
    persistent_workers=True,
    pin_memory=False,
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = dict(
    hierarchy='tree.csv', topk=(
        1,
        5,
    ), type='LCAMetric')
test_pipeline = [
    dict(least_side=80, type='LoadPicture'),
    dict(
        backend='pillow',
        edge='short',
        interpolation='bilinear',
        scale=40,
        type='ResizeEdge'),
    dict(crop_size=40, type='CenterCrop'),
    dict(type='PackInputs'),
]
test_size = 40
train = dict(
    always='2d9f2b0e8b571b3a',
    by='image',
    dataset=dict(
        by='image',
        dataset=dict(data_root='photos', type='NestedFolderDataset'),
        fraction=0.15,
        held_out=False,
        seed=0,
        type='HeldOutSplit'),
    fraction=0.15,
    held_out=False,
    seed=1,
    type='HeldOutSplit')
train_cfg = dict(by_epoch=True, max_epochs=3, val_interval=5)
train_dataloader = dict(
    batch_size=16,
    collate_fn=dict(type='default_collate'),
    dataset=dict(
        always='2d9f2b0e8b571b3a',
        by='image',
        dataset=dict(
            by='image',
            dataset=dict(data_root='photos', type='NestedFolderDataset'),
            fraction=0.15,
            held_out=False,
            seed=0,
            type='HeldOutSplit'),
        fraction=0.15,
        held_out=False,
        pipeline=[
            dict(least_side=64, type='LoadPicture'),
            dict(
                backend='pillow',
                crop_ratio_range=(
                    0.35,
                    1.0,
                ),
                interpolation='bilinear',
                scale=32,
                type='RandomResizedCrop'),
            dict(prob=0.5, type='RandomFlip'),
            dict(
                brightness=0.3,
                contrast=0.3,
                saturation=0.2,
                type='ColorJitter'),
            dict(type='PackInputs'),
        ],
        seed=1,
        type='HeldOutSplit'),
    drop_last=True,
    num_workers=2,
    persistent_workers=True,
    pin_memory=False,
    sampler=dict(type='DefaultSampler'))
train_pipeline = [
    dict(least_side=64, type='LoadPicture'),
    dict(
        backend='pillow',
        crop_ratio_range=(
            0.35,
            1.0,
        ),
        interpolation='bilinear',
        scale=32,
        type='RandomResizedCrop'),
    dict(prob=0.5, type='RandomFlip'),
    dict(brightness=0.3, contrast=0.3, saturation=0.2, type='ColorJitter'),
    dict(type='PackInputs'),
]
tuning = dict(channels_last=True, fused=True, precision='float32')
val = dict(
    always='2d9f2b0e8b571b3a',
    by='image',
    dataset=dict(
        by='image',
        dataset=dict(data_root='photos', type='NestedFolderDataset'),
        fraction=0.15,
        held_out=False,
        seed=0,
        type='HeldOutSplit'),
    fraction=0.15,
    held_out=True,
    seed=1,
    type='HeldOutSplit')
val_cfg = dict()
val_dataloader = dict(
    batch_size=16,
    collate_fn=dict(type='default_collate'),
    dataset=dict(
        always='2d9f2b0e8b571b3a',
        by='image',
        dataset=dict(
            by='image',
            dataset=dict(data_root='photos', type='NestedFolderDataset'),
            fraction=0.15,
            held_out=False,
            seed=0,
            type='HeldOutSplit'),
        fraction=0.15,
        held_out=True,
        pipeline=[
            dict(least_side=80, type='LoadPicture'),
            dict(
                backend='pillow',
                edge='short',
                interpolation='bilinear',
                scale=40,
                type='ResizeEdge'),
            dict(crop_size=40, type='CenterCrop'),
            dict(type='PackInputs'),
        ],
        seed=1,
        type='HeldOutSplit'),
    num_workers=2,
    persistent_workers=True,
    pin_memory=False,
    sampler=dict(shuffle=False, type='DefaultSampler'))
val_evaluator = dict(
    hierarchy='tree.csv', topk=(
        1,
        5,
    ), type='LCAMetric')
work_dir = 'interrupted/run'
