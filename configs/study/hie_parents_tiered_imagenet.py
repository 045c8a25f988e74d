_base_ = ["../_base_/study_tiered_imagenet.py", "../_base_/methods/hie_parents.py"]

model = dict(head=_base_.pop("head"))
default_hooks = dict(checkpoint=_base_.pop("best_epoch"))
