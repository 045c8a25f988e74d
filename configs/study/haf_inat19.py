_base_ = ["../_base_/study_inat19.py", "../_base_/methods/haf.py"]

# The margin applies to every coarse level but the kingdoms.
model = dict(head=dict(_base_.pop("head"), margin_levels=[2, 3, 4, 5, 6]))
