# Cross-entropy, with MMPretrain's own head.
_base_ = "../_base_/study_aircraft.py"

model = dict(head=dict(type="LinearClsHead", num_classes=100, init_cfg=None))
