_base_ = ["../_base_/study_tiered_imagenet.py", "../_base_/methods/haf.py"]

model = dict(head=dict(_base_.pop("head"), margin_levels=[5, 6, 7, 8, 9, 10, 11]))
