# Cross-entropy, with the leaves ranked by their risk when testing.
_base_ = "ce_wrn28_cifar100.py"

decision_rule = dict(type="CRMRule")
