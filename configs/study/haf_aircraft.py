_base_ = ["../_base_/study_aircraft.py", "../_base_/methods/haf.py"]

# The margin applies to the families.
model = dict(head=dict(_base_.pop("head"), margin_levels=[2]))
