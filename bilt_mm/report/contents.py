"""A report's contents, as plain data. docs/report.md describes the keys."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from bilt_mm.functional.lca import lca_scores, recall_scores
from bilt_mm.report.confusion import confusion_matrices, frequent_confusions
from bilt_mm.report.delta import learned_delta
from bilt_mm.report.mistakes import mistake_bars, worst_mistakes
from bilt_mm.report.nodes import node_table
from bilt_mm.report.outcomes import Outcome, Outcomes
from bilt_mm.report.promise import promise_by_part, unseen_classes
from bilt_mm.report.recall import class_recall
from bilt_mm.report.trust import trusted_answers


def report_contents(
    outcomes: Outcomes,
    topk: Sequence[int],
    head: nn.Module | None,
    class_sizes: Tensor | None = None,
    unseen: Sequence[Outcome] = (),
) -> dict[str, Any]:
    """Every part of the report; one that does not apply is None or empty. ``unseen`` may hold unseen classes."""
    tree = outcomes.tree
    metrics = lca_scores(tree.level_labels, outcomes.ranked, outcomes.truths, topk)
    metrics |= recall_scores(outcomes.predictions, outcomes.truths, tree.num_classes, class_sizes)
    counted = (tree.level_labels[outcomes.truths] >= 0).sum(dim=0).tolist()
    levels = zip(tree.level_names, tree.level_sizes, counted, strict=True)
    return {
        "images": len(outcomes.truths),
        "metrics": metrics,
        "levels": [
            {"name": name, "classes": size, "images": images, "accuracy": metrics.get(f"accuracy_level_{h}")}
            for h, (name, size, images) in enumerate(levels, start=1)
        ],
        "recall": class_recall(outcomes, class_sizes),
        "mistakes": mistake_bars(outcomes),
        "confusion": confusion_matrices(outcomes),
        "frequent": frequent_confusions(outcomes),
        "delta": learned_delta(tree, head),
        "tree": node_table(outcomes),
        "worst": worst_mistakes(outcomes),
        "fallback": trusted_answers(outcomes),
        "promise": promise_by_part(outcomes),
        "unseen": unseen_classes(tree, unseen),
    }
