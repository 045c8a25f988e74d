# Flamingo.
_base_ = "../bilt_wrn28_cifar100.py"

model = dict(head=dict(_delete_=True, type="FlamingoHead", in_channels=512, hierarchy=_base_.hierarchy))
