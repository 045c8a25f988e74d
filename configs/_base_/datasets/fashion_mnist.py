# The last 500 training images of each class are the validation set.
data_root = "data/fashion-mnist"
hierarchy = "fashion_mnist"
data_preprocessor = dict(mean=[72.9], std=[90.0])

train_pipeline = [dict(type="RandomFlip", prob=0.5), dict(type="PackInputs")]
# The first two steps change nothing here, and let the model take image files.
test_pipeline = [
    dict(type="RandomGrayscale", prob=1.0, keep_channels=False),
    dict(type="Resize", scale=28),
    dict(type="PackInputs"),
]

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
        dataset=dict(type="FashionMNISTDataset", data_root=data_root, split="train"),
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
        dataset=dict(type="FashionMNISTDataset", data_root=data_root, split="train"),
        pipeline=test_pipeline,
    ),
)
test_dataloader = dict(
    batch_size=250,
    num_workers=0,
    persistent_workers=False,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="FashionMNISTDataset", data_root=data_root, split="test", pipeline=test_pipeline),
)
val_evaluator = dict(type="LCAMetric", hierarchy=hierarchy)
test_evaluator = val_evaluator
