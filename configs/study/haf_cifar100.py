# HAF, with its margin on every coarse level.
_base_ = "../_base_/study_cifar100.py"

model = dict(head=dict(type="HAFHead", in_channels=600, hierarchy=_base_.hierarchy, margin=3.0))
