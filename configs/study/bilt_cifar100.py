_base_ = ["../_base_/study_cifar100.py", "../_base_/methods/bilt.py"]

# The paper's settings for CIFAR-100.
_base_.head.loss.gamma = 0.3
model = dict(head=dict(_base_.pop("head"), activation="leaky_relu"))
