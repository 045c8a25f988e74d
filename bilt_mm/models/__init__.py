"""Heads, losses, necks, backbones and post-processors."""

from bilt_mm.models.backbones import SmallConvNet, WideResNet
from bilt_mm.models.heads import LogitsTreeHead
from bilt_mm.models.losses import AIGDLLoss
from bilt_mm.models.necks import MaxPoolProjectionNeck
from bilt_mm.models.post_processors import (
    DARTSPostProcessor,
    GeneralizedLogitPostProcessor,
    HistogramPostProcessor,
    PostProcessor,
    SoftmaxClimbingPostProcessor,
)

__all__ = [
    "AIGDLLoss",
    "DARTSPostProcessor",
    "GeneralizedLogitPostProcessor",
    "HistogramPostProcessor",
    "LogitsTreeHead",
    "MaxPoolProjectionNeck",
    "PostProcessor",
    "SmallConvNet",
    "SoftmaxClimbingPostProcessor",
    "WideResNet",
]
