# HAFrame, whose own transformation takes the place of the neck.
_base_ = "../_base_/study_aircraft.py"

model = dict(
    neck=None, head=dict(type="HAFrameHead", in_channels=2048, hierarchy=_base_.hierarchy, alpha=0.5, gamma=1.0)
)
