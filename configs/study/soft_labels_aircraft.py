# Soft-Labels.
_base_ = "../_base_/study_aircraft.py"

model = dict(
    head=dict(
        type="LinearTreeHead", in_channels=600, hierarchy=_base_.hierarchy, loss=dict(type="SoftLabelsLoss", beta=30.0)
    )
)
