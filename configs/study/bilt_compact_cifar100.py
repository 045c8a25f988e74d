# The compact head, at a rank and a width low enough to constrain 100 classes.
_base_ = "bilt_cifar100.py"

model = dict(head=dict(delta_rank=8, hidden_width=8))
