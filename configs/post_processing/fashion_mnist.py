# A flat classifier of Fashion-MNIST: train it, calibrate it, and test the calibrated checkpoint.
_base_ = "../bilt_small_fashion_mnist.py"

model = dict(head=dict(_delete_=True, type="LinearClsHead", in_channels=64, num_classes=10))
post_processor = dict(type="GeneralizedLogitPostProcessor", hierarchy="fashion_mnist", target_accuracy=0.95)
