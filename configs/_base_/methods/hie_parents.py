# HiE's second network. Its top-1 over the leaves means nothing, so the distance picks its epoch.
head = dict(type="ParentsHead")
best_epoch = dict(save_best="lca/hier_dist@1", rule="less")
