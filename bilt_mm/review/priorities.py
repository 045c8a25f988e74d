"""How much each picture deserves a look, from a model's probabilities."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from bilt_mm.errors import InputError
from bilt_mm.functional.distance import distance_product
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.messages import counted, tell
from bilt_mm.photos.manifest import Manifest

SUGGESTED = 3
_TINY = 1e-30
Chunk = tuple[Tensor, Tensor, Tensor | None]
"""Rows (n,), their probabilities (n, K), and any probabilities of an unseen class (n,)."""


class Priorities(NamedTuple):
    """A row for each picture.

    Attributes:
        scores: Shape (N,): the higher, the sooner it should be seen; −inf if it cannot be ranked.
        leaves: Shape (N, S): the likeliest leaves.
        probabilities: Theirs.
        own: Shape (N,): the probability of the label, or else that of an unseen class; NaN if there is neither.
    """

    scores: Tensor
    leaves: Tensor
    probabilities: Tensor
    own: Tensor

    @classmethod
    def joined(cls, parts: Iterable["Priorities"]) -> "Priorities":
        """One after another."""
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def spread(self, rows: Tensor, total: int) -> "Priorities":
        """These as ``rows`` among ``total`` pictures, whose others cannot be ranked."""
        blanks = zip(self, (-torch.inf, 0, 0, torch.nan), strict=True)
        return Priorities(
            *(own.new_full((total, *own.shape[1:]), fill).index_copy(0, rows, own) for own, fill in blanks)
        )

    def ranking(self) -> list[int]:
        """The pictures that could be ranked, in order."""
        return self.scores.argsort(descending=True, stable=True)[: int((self.scores > -torch.inf).sum())].tolist()

    def count_outvoted(self) -> int:
        """The number of ranked pictures for which another class is likelier than the label."""
        return int(((self.own < self.probabilities[:, 0]) & self.scores.isfinite()).sum())


def priorities_of(manifest: Manifest, tree: Hierarchy, chunks: Iterable[Chunk]) -> Priorities:
    """Those of the labels, or of the answers where there are none. A picture that is in no chunk is not ranked."""
    labels, is_labelled = torch.from_numpy(manifest.nodes(tree)), any(manifest.labels)
    parts = [
        (rows, label_priorities(tree, own, labels[rows]) if is_labelled else answer_priorities(tree, own, unseen))
        for rows, own, unseen in chunks
        if len(rows)
    ]
    if not parts:
        raise InputError("No picture can be ranked: it takes a model that knows its class, and did not train on it.")
    rows, priorities = zip(*parts, strict=True)
    return Priorities.joined(priorities).spread(torch.cat(rows), len(manifest))


def tell_unranked(count: int, reason: str) -> None:
    """Say how many pictures are not ranked, if any, and why."""
    if count:
        tell(f"Not ranked: {counted(count, 'picture')}, since {reason}.")


def label_priorities(tree: Hierarchy, probabilities: Tensor, labels: Tensor) -> Priorities:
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
    return Priorities(against.clamp(min=_TINY).log() - own.clamp(min=_TINY).log(), *_likeliest(probabilities), own)


def answer_priorities(tree: Hierarchy, probabilities: Tensor, unseen: Tensor | None = None) -> Priorities:
    """The expected distance of the likeliest leaf from the truth, and a step more for an unseen class.

    ``unseen`` (N,) is the probability of that.
    """
    leaves, best = _likeliest(probabilities)
    risk = distance_product(probabilities, tree.level_parents).gather(1, leaves[:, :1])[:, 0]
    unseen = torch.full_like(risk, torch.nan) if unseen is None else unseen
    return Priorities(risk + unseen.nan_to_num(), leaves, best, unseen)


def _likeliest(probabilities: Tensor) -> tuple[Tensor, Tensor]:
    best, leaves = probabilities.topk(min(SUGGESTED, probabilities.shape[1]), dim=1)
    return leaves, best
