# HiE's second network. Its top-1 over the leaves means nothing, so the distance picks its epoch.
_base_ = "../bilt_r50_inat19.py"

model = dict(head=dict(_delete_=True, type="ParentsHead", in_channels=600, hierarchy=_base_.hierarchy))
default_hooks = dict(checkpoint=dict(save_best="lca/hier_dist@1", rule="less"))
