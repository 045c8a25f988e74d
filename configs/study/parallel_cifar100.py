_base_ = ["../_base_/study_cifar100.py", "../_base_/methods/parallel.py"]

model = dict(head=_base_.pop("head"))
