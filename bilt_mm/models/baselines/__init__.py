"""The trained methods that BiLT is compared with."""

from bilt_mm.models.baselines.haf import HAFHead
from bilt_mm.models.baselines.haframe import HAFrameHead
from bilt_mm.models.baselines.linear import HXELoss, LinearTreeHead, SoftLabelsLoss
from bilt_mm.models.baselines.parents import ParentsHead
from bilt_mm.models.baselines.per_level import FlamingoHead, ParallelHead

__all__ = [
    "FlamingoHead",
    "HAFHead",
    "HAFrameHead",
    "HXELoss",
    "LinearTreeHead",
    "ParallelHead",
    "ParentsHead",
    "SoftLabelsLoss",
]
