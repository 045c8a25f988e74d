# Flamingo.
_base_ = "../_base_/study_cifar100.py"

model = dict(head=dict(type="FlamingoHead", in_channels=600, hierarchy=_base_.hierarchy))
