"""Heads, losses, necks, backbones, decision rules and post-processors."""

from bilt_mm.models.backbones import SmallConvNet, WideResNet
from bilt_mm.models.baselines import (
    FlamingoHead,
    HAFHead,
    HAFrameHead,
    HXELoss,
    LinearTreeHead,
    ParallelHead,
    ParentsHead,
    SoftLabelsLoss,
)
from bilt_mm.models.decision_rules import CRMRule, HiERule, HiESelfRule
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
    "CRMRule",
    "DARTSPostProcessor",
    "FlamingoHead",
    "GeneralizedLogitPostProcessor",
    "HAFHead",
    "HAFrameHead",
    "HXELoss",
    "HiERule",
    "HiESelfRule",
    "HistogramPostProcessor",
    "LinearTreeHead",
    "LogitsTreeHead",
    "MaxPoolProjectionNeck",
    "ParallelHead",
    "ParentsHead",
    "PostProcessor",
    "SmallConvNet",
    "SoftLabelsLoss",
    "SoftmaxClimbingPostProcessor",
    "WideResNet",
]
