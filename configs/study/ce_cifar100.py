# Cross-entropy, with MMPretrain's own head.
_base_ = "../_base_/study_cifar100.py"

model = dict(head=dict(type="LinearClsHead", in_channels=600, num_classes=100, init_cfg=None))
