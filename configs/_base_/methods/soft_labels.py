# Soft-Labels.
head = dict(type="LinearTreeHead", loss=dict(type="SoftLabelsLoss", beta=30.0))
