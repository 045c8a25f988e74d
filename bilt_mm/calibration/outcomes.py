"""What the metrics and the report keep of each labelled picture: a few leaves, however many classes there are."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from bilt_mm.calibration.decider import Answers
from bilt_mm.calibration.outputs import Outputs
from bilt_mm.functional.distance import pair_distances
from bilt_mm.functional.fallback_scores import (
    SpecificityCurve,
    fallback_scores,
    given_scores,
    specificity_curve,
    unseen_scores,
)
from bilt_mm.functional.lca import lca_scores, recall_scores
from bilt_mm.hierarchy import Hierarchy


class Answer(NamedTuple):
    """A calibrated model's trusted answer, the leaf it started from, and its answers at other cautions."""

    node: int
    confidence: float
    start: int
    start_confidence: float
    curve_nodes: list[int]
    curve_cautions: list[float]


@dataclass(slots=True)
class Outcome:
    """One picture.

    Attributes:
        truth: Its true node.
        ranked: The model's best leaves.
        probability: That of the first.
        most_probable: The leaf with the highest probability.
        answer: The trusted answer, if the model is calibrated.
        file: Its file, if it has one.
        unseen: Its class, if the tree lacks that.
        weight: The part of an independent picture that it is worth.
    """

    truth: int
    ranked: list[int]
    probability: float
    most_probable: int
    answer: Answer | None = None
    file: str | None = None
    unseen: str | None = None
    weight: float = 1.0


def outcomes_of(outputs: Outputs, answers: Answers | None, k: int) -> list[Outcome]:
    """Those of labelled outputs, with the ``k`` best leaves."""
    ranked, probabilities = outputs.ranked(k), outputs.logits.float().softmax(dim=1)
    best = probabilities.gather(1, ranked[:, :1].to(probabilities.device))[:, 0].nan_to_num(0, 0, 0)
    trusted: list[Answer | None] = [None] * len(outputs)
    if answers is not None:
        node, confidence, path, path_confidence, *curve = answers
        columns = (node, confidence, path[:, 0], path_confidence[:, 0], *curve)
        trusted = list(map(Answer, *(column.tolist() for column in columns)))
    scored = (column.tolist() for column in (outputs.truths, ranked, best, outputs.logits.argmax(dim=1)))
    weights = [1.0] * len(outputs) if outputs.weights is None else outputs.weights.tolist()
    return list(map(Outcome, *scored, trusted, outputs.files, outputs.unseen, weights))


class Outcomes:
    """The outcomes of a whole test. The tensors have a row for each picture of a known class.

    Attributes:
        rows: Those pictures.
        unseen_rows: The others, which count apart.
        has_leaf: Whether the truth is a leaf, and not an inner node.
    """

    def __init__(self, tree: Hierarchy, rows: Sequence[Outcome]) -> None:
        self.tree = tree
        self.rows = [row for row in rows if row.unseen is None]
        self.unseen_rows = [row for row in rows if row.unseen is not None]
        self.truths = torch.tensor([row.truth for row in self.rows], dtype=torch.long)
        self.predictions = torch.tensor([row.ranked[0] for row in self.rows], dtype=torch.long)
        self.probabilities = torch.tensor([row.probability for row in self.rows], dtype=torch.float64)
        self.most_probable = torch.tensor([row.most_probable for row in self.rows], dtype=torch.long)
        self.weights = torch.tensor([row.weight for row in self.rows], dtype=torch.float64)
        self.has_leaf = self.truths < tree.num_classes

    @cached_property
    def distances(self) -> Tensor:
        """The LCA distance of each prediction; 0 if it lies under a truth that is an inner node."""
        tree = self.tree
        wrong = tree.ancestors[self.predictions, tree.node_depths[self.truths]] != self.truths
        return pair_distances(tree.level_labels, self.truths, self.predictions) * wrong

    @cached_property
    def answers(self) -> list[Tensor]:
        """A column for each field of :class:`Answer`, over the pictures whose truth is a leaf; empty without any."""
        given = [row.answer for row in self.rows if row.answer and row.truth < self.tree.num_classes]
        return list(map(torch.tensor, zip(*given, strict=True)))

    @cached_property
    def curve(self) -> SpecificityCurve | None:
        """The accuracy and specificity of the trusted answers at every caution."""
        if not self.answers:
            return None
        *_, nodes, cautions = self.answers
        return specificity_curve(self.tree, nodes, cautions, self.truths[self.has_leaf])

    def lca_figures(self, topk: Sequence[int], class_sizes: Tensor | None = None) -> dict[str, float]:
        """``LCAMetric``'s. ``class_sizes`` has each leaf's number of training pictures."""
        if not self.rows:
            return {}
        ranked = torch.tensor([row.ranked for row in self.rows])
        recalls = recall_scores(self.predictions, self.truths, self.tree.num_classes, class_sizes)
        return lca_scores(self.tree.level_labels, ranked, self.truths, topk) | recalls

    def fallback_figures(self) -> dict[str, float]:
        """``FallbackMetric``'s."""
        figures: dict[str, float] = {}
        if self.curve is not None:
            flat, truths = self.predictions[self.has_leaf], self.truths[self.has_leaf]
            figures = {**fallback_scores(self.tree, self.answers[0], flat, truths), "curve_area": self.curve.area}
            figures |= given_scores(self.tree, self.answers[0], truths)
        if unseen := [(row.answer.node, row.truth) for row in self.unseen_rows if row.answer]:
            figures |= unseen_scores(self.tree, *torch.tensor(unseen).T)
        return figures

    def metrics(self, topk: Sequence[int], class_sizes: Tensor | None = None) -> dict[str, float]:
        """Both, under the keys that a test gives them."""
        figures = {"lca": self.lca_figures(topk, class_sizes), "fallback": self.fallback_figures()}
        return {f"{prefix}/{name}": value for prefix, own in figures.items() for name, value in own.items()}
