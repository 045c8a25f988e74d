# HiE's second network. Its top-1 over the leaves means nothing, so the distance picks its epoch.
_base_ = "../_base_/study_grocery.py"

model = dict(head=dict(type="ParentsHead", in_channels=512, hierarchy=_base_.hierarchy))
default_hooks = dict(checkpoint=dict(save_best="lca/hier_dist@1", rule="less"))
