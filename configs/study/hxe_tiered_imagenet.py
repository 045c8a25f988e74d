# HXE. Its weights are not normalised, which under SGD would shrink the learning rate.
_base_ = "../bilt_r50_tiered_imagenet.py"

model = dict(
    head=dict(
        _delete_=True,
        type="LinearTreeHead",
        in_channels=600,
        hierarchy=_base_.hierarchy,
        loss=dict(type="HXELoss", alpha=0.1, normalise=False),
    )
)
