# A five-layer network on CIFAR-100, for a CPU.
_base_ = ["_base_/datasets/cifar100.py", "_base_/short_schedule.py", "_base_/runtime.py"]

model = dict(
    type="ImageClassifier",
    backbone=dict(type="SmallConvNet", widths=(32, 64, 128, 256), depths=(1, 1, 2, 1)),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(
        type="LogitsTreeHead",
        in_channels=256,
        hierarchy=_base_.hierarchy,
        activation="leaky_relu",
        loss=dict(type="AIGDLLoss", alpha=1.0, beta=0.5, epsilon=0.3, gamma=0.3),
    ),
)
train_dataloader = dict(batch_size=128)
train_cfg = dict(max_epochs=8)
