# The paper's recipe for CIFAR-100: WideResNet-28-8 from scratch.
_base_ = ["_base_/datasets/cifar100.py", "_base_/paper_schedule.py", "_base_/runtime.py"]

model = dict(
    type="ImageClassifier",
    backbone=dict(type="WideResNet", depth=28, widen_factor=8),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(
        type="LogitsTreeHead",
        in_channels=512,
        hierarchy=_base_.hierarchy,
        activation="leaky_relu",
        # The paper recommends alpha from 0.5 to 3, and beta from 0.5 to 0.75.
        loss=dict(type="AIGDLLoss", alpha=1.0, beta=0.5, epsilon=0.3, gamma=0.3),
    ),
)
total_batch_size = 64
train_dataloader = dict(batch_size=total_batch_size, num_workers=2)
train_cfg = dict(max_epochs=200)
