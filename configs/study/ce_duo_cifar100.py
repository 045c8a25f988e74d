# The control for BiLT-Duo: its decision, behind cross-entropy.
_base_ = "ce_cifar100.py"

decision_rule = [
    dict(type="HiERule", config="study/hie_parents_cifar100", checkpoint="work_dirs/hie_parents_cifar100"),
    dict(type="CRMRule"),
]
