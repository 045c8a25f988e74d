# HAFrame, whose own transformation takes the place of the neck.
_base_ = "../bilt_r50_tiered_imagenet.py"

model = dict(
    neck=None,
    head=dict(_delete_=True, type="HAFrameHead", in_channels=2048, hierarchy=_base_.hierarchy, alpha=0.5, gamma=3.0),
)
