# Cross-entropy, with MMPretrain's own head.
_base_ = "../bilt_wrn28_cifar100.py"

model = dict(head=dict(_delete_=True, type="LinearClsHead", in_channels=512, num_classes=100, init_cfg=None))
