# HiE with two networks. `bilt-mm compare` trains both; otherwise train hie_parents_wrn28_cifar100 before testing.
_base_ = "ce_wrn28_cifar100.py"

decision_rule = dict(
    type="HiERule", config="study/hie_parents_wrn28_cifar100", checkpoint="work_dirs/hie_parents_wrn28_cifar100"
)
