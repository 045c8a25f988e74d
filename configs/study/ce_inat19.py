# Cross-entropy, with MMPretrain's own head.
_base_ = "../bilt_r50_inat19.py"

model = dict(head=dict(_delete_=True, type="LinearClsHead", in_channels=600, num_classes=1010, init_cfg=None))
