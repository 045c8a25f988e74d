"""How correct, how specific and how well calibrated the trusted answers are."""

from typing import Any

import torch
from torch import Tensor

from bilt_mm.functional.fallback_scores import fallback_scores, is_correct, specificity_curve
from bilt_mm.report.outcomes import Outcomes

_CURVE_POINTS = 400
_BINS = 10


def trusted_answers(outcomes: Outcomes) -> dict[str, Any] | None:
    """The figures of a calibrated model, else None. As in ``FallbackMetric``, only leaves count as truths."""
    tree, kept = outcomes.tree, outcomes.has_leaf
    answers = [row.answer for row in outcomes.rows if row.answer and row.truth < tree.num_classes]
    if not answers:
        return None
    nodes, confidences, starts, start_confidences, curve_nodes, cautions = map(torch.tensor, zip(*answers, strict=True))
    truths, predictions = outcomes.truths[kept], outcomes.predictions[kept]
    curve = specificity_curve(tree, curve_nodes, cautions, truths)
    points = torch.linspace(0, len(curve.accuracy) - 1, _CURVE_POINTS, dtype=torch.float64).long().unique()
    depths = torch.where(nodes < tree.num_classes, tree.depth, tree.node_depths[nodes])
    return {
        "metrics": {**fallback_scores(tree, nodes, predictions, truths), "curve_area": curve.area},
        "answers_by_depth": depths.bincount(minlength=tree.depth + 1).tolist(),
        "curve": {"accuracy": curve.accuracy[points].tolist(), "avg_sig": curve.avg_sig[points].tolist()},
        "reliability": {
            "answer": _reliability(confidences, is_correct(tree, nodes, truths)),
            "leaf": _reliability(start_confidences, starts == truths),
            "softmax": _reliability(outcomes.probabilities[kept], predictions == truths),
        },
    }


def _reliability(confidences: Tensor, correct: Tensor) -> dict[str, Any]:
    """The bins of equal width that hold any image, and the expected calibration error over them."""
    bins = (confidences * _BINS).long().clamp(0, _BINS - 1)
    images = bins.bincount()
    stated, right = (bins.bincount(values.double())[images > 0] for values in (confidences, correct))
    images = images[images > 0]
    return {
        "images": images.tolist(),
        "confidence": (stated / images).tolist(),
        "accuracy": (right / images).tolist(),
        "ece": float((stated - right).abs().sum() / images.sum()),
    }
