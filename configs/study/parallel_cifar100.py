# A linear classifier for every level, on the same features.
_base_ = "../_base_/study_cifar100.py"

model = dict(head=dict(type="ParallelHead", in_channels=600, hierarchy=_base_.hierarchy))
