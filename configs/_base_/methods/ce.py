# Cross-entropy, with MMPretrain's own head, which takes num_classes in place of a tree.
head = dict(type="LinearClsHead", init_cfg=None)
