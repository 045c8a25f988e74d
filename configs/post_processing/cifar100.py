# A flat classifier of CIFAR-100: train it, calibrate it, and test the calibrated checkpoint.
_base_ = "../bilt_small_cifar100.py"

model = dict(head=dict(_delete_=True, type="LinearClsHead", in_channels=256, num_classes=100))
post_processor = dict(type="GeneralizedLogitPostProcessor", hierarchy="cifar100", target_accuracy=0.95)
