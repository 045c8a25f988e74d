"""How far the mistakes go, and which are the worst."""

from collections import Counter
from typing import Any

import numpy as np
from torch import Tensor

from bilt_mm.functional.distance import pair_distances
from bilt_mm.report.outcomes import Outcomes

_GROUP_BARS = 12
_WORST, _WORST_PER_PAIR = 24, 2


def mistake_bars(outcomes: Outcomes) -> dict[str, Any] | None:
    """The mistakes at each LCA distance: overall, of the plain argmax where that differs, and by group."""
    tree, kept = outcomes.tree, outcomes.has_leaf
    truths, distances = outcomes.truths[kept], outcomes.distances[kept]
    if not distances.any():
        return None

    def counts(values: Tensor) -> list[int]:
        return values.bincount(minlength=tree.depth + 1)[1:].tolist()

    plain = None
    if (outcomes.most_probable != outcomes.predictions).any():
        plain = counts(pair_distances(tree.level_labels, truths, outcomes.most_probable[kept]))
    sizes = dict(enumerate(tree.level_sizes, start=1))
    fitting = [level for level, size in sizes.items() if 1 < size <= _GROUP_BARS]
    level = fitting[-1] if fitting else next(level for level, size in sizes.items() if size > 1)
    groups = tree.ancestors[truths, level]
    erring = Counter(groups[distances > 0].tolist())
    return {
        "all": counts(distances),
        "most_probable": plain,
        "level": tree.level_names[level - 1],
        "groups_with_mistakes": len(erring),
        "groups": [
            {"path": tree.path(node), "counts": counts(distances[groups == node])}
            for node, _ in erring.most_common(_GROUP_BARS)
        ],
    }


def worst_mistakes(outcomes: Outcomes) -> list[dict[str, Any]]:
    """The furthest mistakes, the most confident first. No one pair of classes may fill the list."""
    tree, distances = outcomes.tree, outcomes.distances.numpy()
    order = np.lexsort([-outcomes.probabilities.numpy(), -distances])
    seen: Counter[tuple[int, int]] = Counter()
    worst: list[dict[str, Any]] = []
    for index in order[: np.count_nonzero(distances)].tolist():
        row = outcomes.rows[index]
        seen[row.truth, row.ranked[0]] += 1
        if seen[row.truth, row.ranked[0]] <= _WORST_PER_PAIR:
            worst.append(
                {
                    "index": index,
                    "file": row.source.path,
                    "truth": tree.path(row.truth),
                    "prediction": tree.path(row.ranked[0]),
                    "probability": row.probability,
                    "distance": int(distances[index]),
                    "answer": None if row.answer is None else tree.path(row.answer.node),
                }
            )
        if len(worst) == _WORST:
            break
    return worst
