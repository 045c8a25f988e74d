_base_ = ["../_base_/study_grocery.py", "../_base_/methods/bilt.py"]

model = dict(head=_base_.pop("head"))
