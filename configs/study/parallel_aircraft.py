# A linear classifier for every level, on the same features.
_base_ = "../_base_/study_aircraft.py"

model = dict(head=dict(type="ParallelHead", in_channels=600, hierarchy=_base_.hierarchy))
