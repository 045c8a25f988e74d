# Cross-entropy, with MMPretrain's own head.
_base_ = "../_base_/study_grocery.py"

model = dict(head=dict(type="LinearClsHead", in_channels=512, num_classes=81, init_cfg=None))
