# HAFrame, whose own transformation takes the place of the neck.
_base_ = "../bilt_wrn28_cifar100.py"

model = dict(
    neck=None,
    head=dict(_delete_=True, type="HAFrameHead", in_channels=512, hierarchy=_base_.hierarchy, alpha=0.4, gamma=2.0),
)
