"""Heads, losses, necks, backbones, decision rules and post-processors."""

from mmpretrain.registry import MODELS

from bilt_mm.calibration import (
    DARTSPostProcessor,
    GeneralizedLogitPostProcessor,
    HistogramPostProcessor,
    PostProcessor,
    SelectivePostProcessor,
    SoftmaxClimbingPostProcessor,
)
from bilt_mm.models.backbones import SmallConvNet, TimmFeatures, WideResNet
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
from bilt_mm.models.heads import DistanceHead, LogitsTreeHead, TreePriorHead
from bilt_mm.models.losses import AIGDLLoss
from bilt_mm.models.necks import MaxPoolProjectionNeck

__all__ = [
    "AIGDLLoss",
    "CRMRule",
    "DARTSPostProcessor",
    "DistanceHead",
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
    "SelectivePostProcessor",
    "SmallConvNet",
    "SoftLabelsLoss",
    "SoftmaxClimbingPostProcessor",
    "TimmFeatures",
    "TreePriorHead",
    "WideResNet",
]

for _kind in (
    DARTSPostProcessor,
    GeneralizedLogitPostProcessor,
    HistogramPostProcessor,
    SelectivePostProcessor,
    SoftmaxClimbingPostProcessor,
):
    MODELS.register_module(module=_kind)
