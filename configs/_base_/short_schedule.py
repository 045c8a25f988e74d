# One cycle of the learning rate, which follows max_epochs: the quickest way to a fair model on a CPU.
optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.1, momentum=0.9, nesterov=True, weight_decay=5e-4))
param_scheduler = dict(type="OneCycleLR", eta_max=0.1, pct_start=0.2, anneal_strategy="linear", by_epoch=False)
train_cfg = dict(by_epoch=True, max_epochs=10)
