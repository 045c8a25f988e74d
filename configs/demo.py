# What `bilt-mm demo` runs, on the package's 4,100 images of Fashion-MNIST.
_base_ = "bilt_small_fashion_mnist.py"

train_dataloader = dict(batch_size=32, dataset=dict(per_class=60))
val_dataloader = dict(dataset=dict(per_class=60))
train_cfg = dict(max_epochs=6, val_interval=3)
param_scheduler = dict(eta_max=0.05)
