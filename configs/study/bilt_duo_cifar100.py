# BiLT-Duo: BiLT, with HiE's second network, and then the risk. `bilt-mm compare` trains both networks.
_base_ = "bilt_cifar100.py"

decision_rule = [
    dict(type="HiERule", config="study/hie_parents_cifar100", checkpoint="work_dirs/hie_parents_cifar100"),
    dict(type="CRMRule"),
]
