# HAFrame, whose own transformation takes the place of the neck.
_base_ = "../bilt_r50_inat19.py"

model = dict(
    neck=None,
    head=dict(_delete_=True, type="HAFrameHead", in_channels=2048, hierarchy=_base_.hierarchy, alpha=0.4, gamma=5.0),
)
