"""Where the trusted answers keep their average, and where they do not."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bilt_mm.functional.fallback_scores import is_correct
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.report.nodes import MAX_NODES
from bilt_mm.report.outcomes import Outcome, Outcomes

_Z = 1.96


def promise_by_part(outcomes: Outcomes) -> dict[str, Any] | None:
    """Trusted accuracy by the truth's branch and class, the lowest first, and by the depth of the answer."""
    tree = outcomes.tree
    pairs = [(row.truth, row.answer.node) for row in outcomes.rows if row.answer and row.truth < tree.num_classes]
    if not pairs:
        return None
    truths, nodes = torch.tensor(pairs).T
    correct = is_correct(tree, nodes, truths)
    level = next((level for level, size in enumerate(tree.level_sizes, start=1) if size > 1), tree.depth)
    depths = torch.where(nodes < tree.num_classes, tree.depth, tree.node_depths[nodes])

    def by_node(keys: Tensor) -> list[dict[str, Any]]:
        rows = [{"path": tree.path(node), **share} for node, share in _shares(keys, correct).items()]
        return sorted(rows, key=lambda row: (row["high"], row["accuracy"]))[:MAX_NODES]

    return {
        "by_branch": by_node(tree.ancestors[truths, level]) if level < tree.depth else [],
        "by_class": by_node(truths),
        "by_depth": [{"depth": depth, **share} for depth, share in reversed(_shares(depths, correct).items())],
    }


def unseen_classes(tree: Hierarchy, rows: Sequence[Outcome]) -> list[dict[str, Any]]:
    """For each class that the tree lacks: how often the trusted answer is right, and the commonest one."""
    by_name = defaultdict(list)
    for row in rows:
        if row.unseen is not None and row.answer is not None:
            by_name[row.unseen, row.truth].append(row.answer.node)
    listed = [
        {
            "name": name,
            "nearest": tree.path(truth),
            "usual_answer": tree.path(Counter(nodes).most_common(1)[0][0]),
            **_share(int(is_correct(tree, torch.tensor(nodes), torch.tensor(truth)).sum()), len(nodes)),
        }
        for (name, truth), nodes in by_name.items()
    ]
    return sorted(listed, key=lambda row: row["accuracy"])[:MAX_NODES]


def _shares(keys: Tensor, correct: Tensor) -> dict[int, dict[str, Any]]:
    images, right = keys.bincount().tolist(), keys.bincount(correct.double()).tolist()
    return {key: _share(int(right[key]), count) for key, count in enumerate(images) if count}


def _share(right: int, images: int) -> dict[str, Any]:
    """With Wilson's 95% interval."""
    centre, spread = right + _Z**2 / 2, _Z * math.sqrt(right * (images - right) / images + _Z**2 / 4)
    low, high = (min(1.0, max(0.0, (centre + side * spread) / (images + _Z**2))) for side in (-1, 1))
    return {"images": images, "accuracy": right / images, "low": low, "high": high}
