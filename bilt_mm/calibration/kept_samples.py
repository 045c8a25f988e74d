"""The samples that a post-processor was fitted on, kept so that other goals and methods need no second pass."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bilt_mm.calibration.outputs import Outputs
from bilt_mm.hierarchy import Hierarchy

WHOLE_UP_TO, KEPT = 256, 64
"""With more classes than the first number, only the second number of each sample's highest logits are kept."""
PREFIX = "seen_"


@dataclass
class KeptSamples:
    """A row for each sample, on the CPU.

    Attributes:
        labels: The true nodes, inner ones too.
        start: The leaves that the classifier decided on.
        values: Shape (N, M): the logits that are kept.
        leaves: Shape (N, M): their leaves. Of shape (N, 0) if all are kept.
        rest: The one logit which, given to every other leaf, keeps their summed probability.
        outside: A number for each sample's class if the tree lacks it, and else −1.
        weights: The part of an independent sample that each is worth.
        bursts: A number that the frames of one burst share; −1 where that is not known.
    """

    labels: Tensor
    start: Tensor
    values: Tensor
    leaves: Tensor
    rest: Tensor
    outside: Tensor
    weights: Tensor
    bursts: Tensor

    @classmethod
    def of(
        cls, logits: Tensor, labels: Tensor, start: Tensor, outside: Tensor, weights: Tensor, bursts: Tensor
    ) -> "KeptSamples":
        """From logits (N, K) in the tree's order."""
        values, leaves, rest = _kept(logits.float())
        return cls(
            *(
                part.to("cpu", copy=True)
                for part in (labels, start, values, leaves.int(), rest, outside, weights, bursts)
            )
        )

    def logits(self, num_leaves: int, rows: slice | Tensor = slice(None)) -> Tensor:
        """Shape (rows, K)."""
        if not self.leaves.shape[1]:
            return self.values[rows]
        return self.rest[rows, None].repeat(1, num_leaves).scatter_(1, self.leaves[rows].long(), self.values[rows])

    def outputs(self, tree: Hierarchy, rows: slice | Tensor) -> Outputs:
        """The logits and decisions of some rows."""
        return Outputs(tree, self.logits(tree.num_classes, rows)).deciding_on(self.start[rows])

    def known_rows(self, num_leaves: int) -> Tensor:
        """Those that are labelled with a leaf, and not with a group or an unseen class."""
        return ((self.labels < num_leaves) & (self.outside < 0)).nonzero()[:, 0]

    def by_label(self, values: Tensor) -> Tensor:
        """Each sample's among the leaves' ``values`` (K,); 0 for one that is labelled with a group."""
        return torch.cat([values, values.new_zeros(1)])[self.labels.clamp(max=len(values))]

    def as_summary(self) -> dict[str, Tensor]:
        """To be concatenated with a post-processor's summaries."""
        return {PREFIX + name: values for name, values in vars(self).items()}


def class_numbers(names: Sequence[Any]) -> Tensor:
    """``outside``, from a name or None for each sample. Every batch and rank gives one name the same number."""
    digests = {name: hashlib.sha256(repr(name).encode(errors="replace")).digest() for name in set(names)}
    return torch.tensor([-1 if name is None else int.from_bytes(digests[name][:7], "big") for name in names]).long()


def as_kept(logits: Tensor) -> Tensor:
    """Logits (N, K) as :meth:`KeptSamples.logits` would give them back."""
    if logits.shape[1] <= WHOLE_UP_TO:
        return logits
    values, leaves, rest = _kept(logits)
    return rest[:, None].expand_as(logits).scatter(1, leaves, values)


def _kept(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if logits.shape[1] <= WHOLE_UP_TO:
        return logits, logits.new_zeros(len(logits), 0), logits.new_zeros(len(logits))
    values, leaves = logits.topk(KEPT, dim=1)
    return values, leaves, logits.scatter(1, leaves, -torch.inf).logsumexp(dim=1) - math.log(logits.shape[1] - KEPT)
