# HAFrame, whose own transformation takes the place of the neck.
_base_ = "../_base_/study_cifar100.py"

model = dict(
    neck=None, head=dict(type="HAFrameHead", in_channels=192, hierarchy=_base_.hierarchy, alpha=0.4, gamma=2.0)
)
