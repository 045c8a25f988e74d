"""What a report keeps of each image."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from bilt_mm.functional.distance import pair_distances
from bilt_mm.hierarchy import Hierarchy


class Answer(NamedTuple):
    """A calibrated model's trusted answer, the leaf it started from, and its answers at other cautions."""

    node: int
    confidence: float
    start: int
    start_confidence: float
    curve_nodes: list[int]
    curve_cautions: list[float]


class Source(NamedTuple):
    """Where an image's picture is: its ``img_path`` and ``sample_idx``, and its label in the data set."""

    path: str | None
    sample_idx: int | None
    label: int


class Outcome(NamedTuple):
    """One image's true node, its best leaves, the first one's probability, and the most probable leaf.

    ``unseen`` is its class if the tree lacks that.
    """

    truth: int
    ranked: list[int]
    probability: float
    most_probable: int
    answer: Answer | None
    source: Source
    unseen: str | None = None


class Outcomes:
    """The outcomes of a whole test, as tensors with a row for each image.

    Attributes:
        has_leaf: Whether the truth is a leaf, and not an inner node.
        distances: The LCA distance of each prediction; 0 if it lies under a truth that is an inner node.
    """

    def __init__(self, tree: Hierarchy, rows: Sequence[Outcome]) -> None:
        self.tree, self.rows = tree, rows
        self.truths = torch.tensor([row.truth for row in rows])
        self.ranked = torch.tensor([row.ranked for row in rows])
        self.probabilities = torch.tensor([row.probability for row in rows], dtype=torch.float64)
        self.most_probable = torch.tensor([row.most_probable for row in rows])
        self.predictions = self.ranked[:, 0]
        self.has_leaf = self.truths < tree.num_classes
        wrong = tree.ancestors[self.predictions, tree.node_depths[self.truths]] != self.truths
        self.distances = pair_distances(tree.level_labels, self.truths, self.predictions) * wrong
