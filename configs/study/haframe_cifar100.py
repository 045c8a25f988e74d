_base_ = ["../_base_/study_cifar100.py", "../_base_/methods/haframe.py"]

model = dict(neck=None, head=dict(_base_.pop("head"), in_channels=_base_.model.neck.in_channels, alpha=0.4, gamma=2.0))
