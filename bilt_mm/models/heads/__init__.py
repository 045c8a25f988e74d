"""BiLT's head and that of ``fit``, and what all tree heads share."""

from bilt_mm.models.heads.distance_head import DistanceHead
from bilt_mm.models.heads.logits_tree_head import LogitsTreeHead
from bilt_mm.models.heads.tree_prior_head import TreePriorHead

__all__ = ["DistanceHead", "LogitsTreeHead", "TreePriorHead"]
