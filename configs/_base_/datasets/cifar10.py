# The last 500 training images of each class are the validation set.
data_root = "data/cifar-10-batches-py"
hierarchy = "cifar10"
data_preprocessor = dict(
    mean=[255 * v for v in (0.4914, 0.4822, 0.4465)],
    std=[255 * v for v in (0.247, 0.2435, 0.2616)],
    to_rgb=True,
)

train_pipeline = [
    dict(type="ReflectPad", padding=4),
    dict(type="RandomCrop", crop_size=32),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackInputs"),
]
test_pipeline = [dict(type="Resize", scale=32), dict(type="PackInputs")]

train_dataloader = dict(
    batch_size=128,
    num_workers=0,
    persistent_workers=False,
    drop_last=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="HeldOutSplit",
        held_out=False,
        per_class=500,
        seed=None,
        dataset=dict(type="CIFAR10Dataset", data_root=data_root, split="train"),
        pipeline=train_pipeline,
    ),
)
val_dataloader = dict(
    batch_size=250,
    num_workers=0,
    persistent_workers=False,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="HeldOutSplit",
        held_out=True,
        per_class=500,
        seed=None,
        dataset=dict(type="CIFAR10Dataset", data_root=data_root, split="train"),
        pipeline=test_pipeline,
    ),
)
test_dataloader = dict(
    batch_size=250,
    num_workers=0,
    persistent_workers=False,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="CIFAR10Dataset", data_root=data_root, split="test", pipeline=test_pipeline),
)
val_evaluator = dict(type="LCAMetric", hierarchy=hierarchy)
test_evaluator = val_evaluator
