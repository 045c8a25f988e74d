# HiE with one network.
_base_ = "ce_cifar100.py"

decision_rule = dict(type="HiESelfRule")
