# The last 50 training images of each class are the validation set.
data_root = "data/cifar-100-python"
hierarchy = "cifar100"
data_preprocessor = dict(
    mean=[255 * v for v in (0.5071, 0.4867, 0.4408)],
    std=[255 * v for v in (0.2675, 0.2565, 0.2761)],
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
    batch_size=64,
    num_workers=0,
    persistent_workers=False,
    drop_last=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="HeldOutSplit",
        held_out=False,
        per_class=50,
        seed=None,
        dataset=dict(type="CIFAR100Dataset", data_root=data_root, split="train"),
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
        per_class=50,
        seed=None,
        dataset=dict(type="CIFAR100Dataset", data_root=data_root, split="train"),
        pipeline=test_pipeline,
    ),
)
test_dataloader = dict(
    batch_size=250,
    num_workers=0,
    persistent_workers=False,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="CIFAR100Dataset", data_root=data_root, split="test", pipeline=test_pipeline),
)
val_evaluator = dict(type="LCAMetric", hierarchy=hierarchy)
test_evaluator = val_evaluator
