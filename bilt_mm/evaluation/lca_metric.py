"""How often a classifier errs, and how badly."""

from collections.abc import Sequence
from typing import Any

from mmpretrain.registry import METRICS

from bilt_mm.calibration.outcomes import Outcome, Outcomes
from bilt_mm.errors import InputError
from bilt_mm.evaluation.tree_metric import TreeMetric
from bilt_mm.hierarchy import HierarchySpec


@METRICS.register_module()
class LCAMetric(TreeMetric):
    """The figures of :func:`bilt_mm.functional.lca.lca_scores` and of ``recall_scores``, for any head.

    It ranks by ``pred_rank_score`` where the head gives one, else by the logits, and keeps only each
    sample's best leaves.

    Args:
        hierarchy: The tree. By default that of the model or of the data set.
        topk: The k of each ``hier_dist@k``. One above the class count takes all classes.
        **options: Those of MMEngine's ``BaseMetric``.
    """

    default_prefix = "lca"

    def __init__(
        self, hierarchy: HierarchySpec | None = None, topk: int | Sequence[int] = (1, 5, 20), **options: Any
    ) -> None:
        super().__init__(hierarchy, **options)
        self.topk = (topk,) if isinstance(topk, int) else tuple(topk)
        if not self.topk or not all(isinstance(k, int) and k >= 1 for k in self.topk):
            raise InputError(f"LCAMetric needs topk to be whole numbers, 1 or more, not {topk!r}.")
        self.leaves_kept = max(self.topk)

    def compute_metrics(self, results: list[Outcome]) -> dict[str, float]:
        return Outcomes(self.hierarchy, results).lca_figures(self.topk, self.class_sizes)
