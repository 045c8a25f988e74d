_base_ = "photos.py"
model = dict(
    backbone=dict(_delete_=True, type="SmallConvNet", widths=[8], depths=[1]),
    head=dict(in_channels=8),
)
post_processor = dict(target_accuracy=0.6)
optim_wrapper = dict(optimizer=dict(lr=0.05))
train_dataloader = dict(num_workers=0)
val_dataloader = dict(num_workers=0)
test_dataloader = dict(num_workers=0)
