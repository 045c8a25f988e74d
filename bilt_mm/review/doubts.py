"""How much each picture deserves a look, from a model's probabilities."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from bilt_mm.functional.distance import distance_product
from bilt_mm.hierarchy import Hierarchy

SUGGESTED = 3
_TINY = 1e-30


class Doubts(NamedTuple):
    """A row for each picture.

    Attributes:
        scores: Shape (N,): the higher, the sooner it should be seen; −inf if it cannot be judged.
        leaves: Shape (N, S): the likeliest leaves.
        probabilities: Theirs.
        own: Shape (N,): the probability of the label, or else that of an unseen class; NaN if there is neither.
    """

    scores: Tensor
    leaves: Tensor
    probabilities: Tensor
    own: Tensor

    @classmethod
    def joined(cls, parts: Iterable["Doubts"]) -> "Doubts":
        """One after another."""
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def spread(self, rows: Tensor, total: int) -> "Doubts":
        """These as ``rows`` among ``total`` pictures, whose others cannot be judged."""
        blanks = zip(self, (-torch.inf, 0, 0, torch.nan), strict=True)
        return Doubts(*(own.new_full((total, *own.shape[1:]), fill).index_copy(0, rows, own) for own, fill in blanks))

    def ranking(self) -> list[int]:
        """The pictures that could be judged, the most doubtful first."""
        return self.scores.argsort(descending=True, stable=True)[: int((self.scores > -torch.inf).sum())].tolist()


def label_doubts(tree: Hierarchy, probabilities: Tensor, labels: Tensor) -> Doubts:
    """log(Σ_k p_k·D(y, k) / p_y): the odds against the label y, with each rival k weighted by its distance from it.

    Args:
        tree: The tree.
        probabilities: Shape (N, K), from a model that did not train on these pictures.
        labels: Shape (N,): nodes. A group has the probability of its leaves, which are at no distance from it.
    """
    paths, distances = tree.level_labels[labels], torch.zeros_like(probabilities)
    for level, of_leaves in enumerate(tree.level_labels[: tree.num_classes].T):
        distances += (paths[:, level, None] != of_leaves) & (paths[:, level, None] >= 0)
    own, against = (probabilities * (distances == 0)).sum(dim=1), (probabilities * distances).sum(dim=1)
    return Doubts(against.clamp(min=_TINY).log() - own.clamp(min=_TINY).log(), *_likeliest(probabilities), own)


def answer_doubts(tree: Hierarchy, probabilities: Tensor, unseen: Tensor | None = None) -> Doubts:
    """The expected distance of the likeliest leaf from the truth, and a step more for an unseen class.

    ``unseen`` (N,) is the probability of that.
    """
    leaves, best = _likeliest(probabilities)
    risk = distance_product(probabilities, tree.level_parents).gather(1, leaves[:, :1])[:, 0]
    unseen = torch.full_like(risk, torch.nan) if unseen is None else unseen
    return Doubts(risk + unseen.nan_to_num(), leaves, best, unseen)


def _likeliest(probabilities: Tensor) -> tuple[Tensor, Tensor]:
    best, leaves = probabilities.topk(min(SUGGESTED, probabilities.shape[1]), dim=1)
    return leaves, best
