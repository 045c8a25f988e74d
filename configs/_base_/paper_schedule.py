# SGD with cosine decay per epoch, from 0.1 for new layers and a tenth of that for the backbone.
optim_wrapper = dict(
    optimizer=dict(type="SGD", lr=0.1, momentum=0.9, weight_decay=5e-4),
    paramwise_cfg=dict(custom_keys={"backbone": dict(lr_mult=0.1)}),
)
param_scheduler = dict(type="CosineAnnealingLR", by_epoch=True)
train_cfg = dict(by_epoch=True, max_epochs=100)

# With total_batch_size, this makes any number of GPUs train as one does.
sync_bn = "torch"
