_base_ = ["../_base_/study_tiered_imagenet.py", "../_base_/methods/soft_labels.py"]

model = dict(head=_base_.pop("head"))
