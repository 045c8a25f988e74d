"""How correct, how specific and how well calibrated the trusted answers are, in all and in each part."""

import math
from collections import Counter, defaultdict
from typing import Any

import torch
from torch import Tensor

from bilt_mm.calibration.outcomes import Outcomes
from bilt_mm.functional.fallback_scores import fallback_scores, given_scores, is_correct
from bilt_mm.report.nodes import MAX_NODES

_CURVE_POINTS = 400
_BINS = 10
_Z = 1.96


def trusted_answers(outcomes: Outcomes) -> dict[str, Any] | None:
    """The figures of a calibrated model, else None. As in ``FallbackMetric``, only leaves count as truths."""
    tree, kept, curve = outcomes.tree, outcomes.has_leaf, outcomes.curve
    if curve is None:
        return None
    nodes, confidences, starts, start_confidences, *_ = outcomes.answers
    truths, predictions = outcomes.truths[kept], outcomes.predictions[kept]
    points = torch.linspace(0, len(curve.accuracy) - 1, _CURVE_POINTS, dtype=torch.float64).long().unique()
    depths = torch.where(nodes < tree.num_classes, tree.depth, tree.node_depths[nodes])
    return {
        "metrics": {
            **fallback_scores(tree, nodes, predictions, truths),
            **given_scores(tree, nodes, truths),
            "curve_area": curve.area,
        },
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


def promise_by_part(outcomes: Outcomes) -> dict[str, Any] | None:
    """Trusted accuracy by the truth's branch and class, the lowest first, and by the depth of the answer."""
    tree = outcomes.tree
    if not outcomes.answers:
        return None
    truths, nodes = outcomes.truths[outcomes.has_leaf], outcomes.answers[0]
    correct, weights = is_correct(tree, nodes, truths), outcomes.weights[outcomes.has_leaf]
    level = next((level for level, size in enumerate(tree.level_sizes, start=1) if size > 1), tree.depth)
    depths = torch.where(nodes < tree.num_classes, tree.depth, tree.node_depths[nodes])

    def by_node(keys: Tensor) -> list[dict[str, Any]]:
        rows = [{"path": tree.path(node), **share} for node, share in _shares(keys, correct, weights).items()]
        return sorted(rows, key=lambda row: (row["high"], row["accuracy"]))[:MAX_NODES]

    return {
        "by_branch": by_node(tree.ancestors[truths, level]) if level < tree.depth else [],
        "by_class": by_node(truths),
        "by_depth": [{"depth": depth, **share} for depth, share in reversed(_shares(depths, correct, weights).items())],
    }


def unseen_classes(outcomes: Outcomes) -> list[dict[str, Any]]:
    """For each class that the tree lacks: how often the trusted answer is right, and the commonest one."""
    tree, by_name = outcomes.tree, defaultdict(list)
    worth: dict[str | None, float] = defaultdict(float)
    for row in outcomes.unseen_rows:
        if row.answer is not None:
            by_name[row.unseen, row.truth].append(row.answer.node)
            worth[row.unseen] += row.weight
    listed = [
        {
            "name": name,
            "nearest": tree.path(truth),
            "usual_answer": tree.path(Counter(nodes).most_common(1)[0][0]),
            **_share(int(is_correct(tree, torch.tensor(nodes), torch.tensor(truth)).sum()), len(nodes), worth[name]),
        }
        for (name, truth), nodes in by_name.items()
    ]
    return sorted(listed, key=lambda row: row["accuracy"])[:MAX_NODES]


def _shares(keys: Tensor, correct: Tensor, weights: Tensor) -> dict[int, dict[str, Any]]:
    images, right, worth = (keys.bincount(values).tolist() for values in (None, correct.double(), weights))
    return {key: _share(int(right[key]), count, worth[key]) for key, count in enumerate(images) if count}


def _share(right: int, images: int, worth: float) -> dict[str, Any]:
    """With Wilson's 95% interval, for images that are ``worth`` so many independent ones."""
    share = right / images
    centre, spread = share * worth + _Z**2 / 2, _Z * math.sqrt(worth * share * (1 - share) + _Z**2 / 4)
    low, high = (min(1.0, max(0.0, (centre + side * spread) / (worth + _Z**2))) for side in (-1, 1))
    return {"images": images, "accuracy": share, "low": low, "high": high}
