# A flat classifier of CIFAR-10: train it, calibrate it, and test the calibrated checkpoint.
_base_ = ["../_base_/datasets/cifar10.py", "../_base_/short_schedule.py", "../_base_/runtime.py"]

model = dict(
    type="ImageClassifier",
    backbone=dict(type="SmallConvNet", widths=(32, 64, 128, 256), depths=(1, 1, 2, 1)),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(type="LinearClsHead", in_channels=256, num_classes=10),
)
post_processor = dict(type="GeneralizedLogitPostProcessor", hierarchy="cifar10", target_accuracy=0.95)
