# HXE. Its weights are not normalised, which under SGD would shrink the learning rate a hundredfold.
_base_ = "../_base_/study_cifar100.py"

model = dict(
    head=dict(
        type="LinearTreeHead",
        in_channels=600,
        hierarchy=_base_.hierarchy,
        loss=dict(type="HXELoss", alpha=0.1, normalise=False),
    )
)
