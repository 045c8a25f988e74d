# A six-layer network on Fashion-MNIST, for a CPU.
_base_ = ["_base_/datasets/fashion_mnist.py", "_base_/short_schedule.py", "_base_/runtime.py"]

model = dict(
    type="ImageClassifier",
    backbone=dict(type="SmallConvNet", in_channels=1, widths=(16, 32, 64)),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(type="LogitsTreeHead", in_channels=64, hierarchy=_base_.hierarchy),
)
train_cfg = dict(max_epochs=4)
