"""Which classes are taken for which."""

from collections import Counter
from typing import Any

import torch

from bilt_mm.functional.distance import pair_distances
from bilt_mm.report.axis import MAX_CELLS, Axis
from bilt_mm.report.outcomes import Outcomes

_COARSE_MATRICES = 3
_PAIRS = 10


def confusion_matrices(outcomes: Outcomes) -> list[dict[str, Any]]:
    """Those of the leaves and of the finest levels above them that fit unbinned, fine to coarse."""
    tree = outcomes.tree
    # Levels of one size have the same classes.
    level_of_size = {size: level for level, size in enumerate(tree.level_sizes, start=1)}
    coarse = [h for size, h in level_of_size.items() if 1 < size <= MAX_CELLS and h < tree.depth]
    matrices = (_matrix(outcomes, level) for level in [tree.depth, *coarse[::-1][:_COARSE_MATRICES]])
    return [matrix for matrix in matrices if matrix["counts"]]


def frequent_confusions(outcomes: Outcomes) -> list[dict[str, Any]]:
    """The most frequent pairs of a true leaf and a wrongly predicted one."""
    tree, wrong = outcomes.tree, outcomes.has_leaf & (outcomes.distances > 0)
    pairs = Counter(zip(outcomes.truths[wrong].tolist(), outcomes.predictions[wrong].tolist(), strict=True))
    return [
        {
            "truth": tree.path(truth),
            "prediction": tree.path(prediction),
            "images": images,
            "distance": int(pair_distances(tree.level_labels, *torch.tensor([truth, prediction]))),
        }
        for (truth, prediction), images in pairs.most_common(_PAIRS)
    ]


def _matrix(outcomes: Outcomes, level: int) -> dict[str, Any]:
    axis, labels = Axis(outcomes.tree, level), outcomes.tree.level_labels[:, level - 1]
    truths, predictions = labels[outcomes.truths], labels[outcomes.predictions]
    known = truths >= 0
    flat = axis.cells[truths[known]] * axis.size + axis.cells[predictions[known]]
    cells, counts = flat.unique(return_counts=True)
    triples = torch.column_stack([cells // axis.size, cells % axis.size, counts])
    return {"axis": axis.describe(), "counts": triples.tolist()}
