# The control for BiLT-Duo: its decision, behind cross-entropy.
_base_ = ["ce_cifar100.py", "../_base_/methods/duo.py"]

_base_.decision_rule[0].update(config="study/hie_parents_cifar100", checkpoint="work_dirs/hie_parents_cifar100")
