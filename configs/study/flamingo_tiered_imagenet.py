# Flamingo.
_base_ = "../bilt_r50_tiered_imagenet.py"

model = dict(head=dict(_delete_=True, type="FlamingoHead", in_channels=600, hierarchy=_base_.hierarchy))
