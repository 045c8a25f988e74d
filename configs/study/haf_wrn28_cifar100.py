# HAF, with its margin on every coarse level.
_base_ = "../bilt_wrn28_cifar100.py"

model = dict(head=dict(_delete_=True, type="HAFHead", in_channels=512, hierarchy=_base_.hierarchy, margin=3.0))
