"""The samples that a post-processor was fitted on, kept so that other goals and methods need no second pass."""

from dataclasses import dataclass

import torch
from torch import Tensor

WHOLE_UP_TO, KEPT = 256, 64
"""With more classes than the first number, only the second number of each sample's highest logits are kept."""
PREFIX = "seen_"


@dataclass
class Seen:
    """A row for each sample, on the CPU.

    Attributes:
        labels: The true nodes, inner ones too.
        start: The leaves that the classifier decided on.
        values: Shape (N, M): the logits that are kept.
        leaves: Shape (N, M): their leaves. Of shape (N, 0) if all are kept.
        rest: The one logit which, given to every other leaf, keeps their summed probability.
    """

    labels: Tensor
    start: Tensor
    values: Tensor
    leaves: Tensor
    rest: Tensor

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor, start: Tensor) -> "Seen":
        """From logits (N, K) in the tree's order."""
        logits, width = logits.float(), logits.shape[1]
        values, leaves, rest = logits, start.new_zeros(len(logits), 0), logits.new_zeros(len(logits))
        if width > WHOLE_UP_TO:
            values, leaves = logits.topk(KEPT, dim=1)
            rest = logits.scatter(1, leaves, -torch.inf).logsumexp(dim=1) - torch.tensor(width - KEPT).log()
        return cls(*(part.to("cpu", copy=True) for part in (labels, start, values, leaves.int(), rest)))

    def logits(self, num_leaves: int, rows: slice | Tensor = slice(None)) -> Tensor:
        """Shape (rows, K)."""
        if not self.leaves.shape[1]:
            return self.values[rows]
        return self.rest[rows, None].repeat(1, num_leaves).scatter_(1, self.leaves[rows].long(), self.values[rows])

    def as_summary(self) -> dict[str, Tensor]:
        """To be concatenated with a post-processor's summaries."""
        return {PREFIX + name: values for name, values in vars(self).items()}
