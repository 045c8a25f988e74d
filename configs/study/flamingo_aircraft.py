# Flamingo.
_base_ = "../_base_/study_aircraft.py"

model = dict(head=dict(type="FlamingoHead", in_channels=600, hierarchy=_base_.hierarchy))
