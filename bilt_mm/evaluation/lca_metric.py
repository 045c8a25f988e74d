"""How often a classifier errs, and how badly."""

from collections.abc import Sequence
from typing import Any

import torch
from mmpretrain.registry import METRICS

from bilt_mm.errors import InputError
from bilt_mm.evaluation.tree_metric import Samples, TreeMetric
from bilt_mm.functional.lca import lca_scores, recall_scores
from bilt_mm.hierarchy import HierarchySpec


@METRICS.register_module()
class LCAMetric(TreeMetric):
    """The figures of :func:`bilt_mm.functional.lca.lca_scores` and of ``recall_scores``, for any head.

    It ranks by ``pred_rank_score`` where the head gives one, else by ``pred_score``, and keeps only each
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

    def process(self, data_batch: Any, data_samples: Samples) -> None:
        ranked = self.ranked_leaves(data_samples, max(self.topk))
        # The root counts in no figure, and nor should a class that the model cannot name.
        is_unseen = torch.tensor([bool(sample.get("gt_unseen")) for sample in data_samples])
        truths = self.true_nodes(data_samples).masked_fill(is_unseen, self.hierarchy.root)
        self.results.extend(torch.column_stack([truths, ranked]).tolist())

    def compute_metrics(self, results: list[list[int]]) -> dict[str, float]:
        if not results:
            return {}
        table = torch.tensor(results)
        tree, truths, ranked = self.hierarchy, table[:, 0], table[:, 1:]
        recalls = recall_scores(ranked[:, 0], truths, tree.num_classes, self.class_sizes)
        return lca_scores(tree.level_labels, ranked, truths, self.topk) | recalls
