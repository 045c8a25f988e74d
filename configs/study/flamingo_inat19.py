_base_ = ["../_base_/study_inat19.py", "../_base_/methods/flamingo.py"]

model = dict(head=_base_.pop("head"))
