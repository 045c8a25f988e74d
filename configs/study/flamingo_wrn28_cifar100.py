_base_ = ["../_base_/study_wrn28_cifar100.py", "../_base_/methods/flamingo.py"]

model = dict(head=_base_.pop("head"))
