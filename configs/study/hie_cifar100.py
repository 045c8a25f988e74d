_base_ = ["ce_cifar100.py", "../_base_/methods/hie.py"]

decision_rule = dict(config="study/hie_parents_cifar100", checkpoint="work_dirs/hie_parents_cifar100")
