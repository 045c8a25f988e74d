# HAF, with its margin on the family level.
_base_ = "../_base_/study_aircraft.py"

model = dict(head=dict(type="HAFHead", in_channels=600, hierarchy=_base_.hierarchy, margin=3.0, margin_levels=[2]))
