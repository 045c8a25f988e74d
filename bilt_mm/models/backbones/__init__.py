"""Any of timm's networks, and backbones for small images that MMPretrain lacks."""

from bilt_mm.models.backbones.small_conv_net import SmallConvNet
from bilt_mm.models.backbones.timm_features import TimmFeatures
from bilt_mm.models.backbones.wide_resnet import WideResNet

__all__ = ["SmallConvNet", "TimmFeatures", "WideResNet"]
