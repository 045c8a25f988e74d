"""The table of a model's logits, which a network's pass and a file of saved scores both give."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bilt_mm.errors import InputError
from bilt_mm.functional.score_columns import ranked_columns, to_tree_order
from bilt_mm.hierarchy import Hierarchy

ONE_LABEL_EACH = "Scoring on a tree needs exactly one label for every image."
CHUNK_NUMBERS = 2**21
"""Rows are worked on in chunks of about this many numbers."""
MAX_NUMBERS = 2**30
"""The most logits that are held at once."""


@dataclass(frozen=True)
class Outputs:
    """A row for each of N pictures, in the terms of a tree with K leaves. A long pass gives one for each batch.

    Attributes:
        tree: The tree.
        logits: Shape (N, K), with −inf for a leaf that the model lacks.
        scores: Shape (N, K): what the model ranks the leaves by, if not by the logits, as BiLT and decision rules do.
        files: Each picture's file, where it has one.
        labels: Shape (N,), on the CPU: the true nodes, if they are known.
        unseen: Each picture's class if the tree lacks it, and else None. Its label is then its nearest group.
        weights: Shape (N,): the part of an independent picture that each is worth, where scenes are known.
        bursts: Shape (N,): a number that the frames of one burst share, or −1, where scenes are known.
    """

    tree: Hierarchy
    logits: Tensor
    scores: Tensor | None = None
    files: Sequence[str | None] = ()
    labels: Tensor | None = None
    unseen: Sequence[str | None] = ()
    weights: Tensor | None = None
    bursts: Tensor | None = None

    @classmethod
    def from_columns(cls, tree: Hierarchy, column_leaves: Tensor, logits: Tensor, scores: Tensor | None) -> Outputs:
        """From a model's own columns, given the leaf of each, or −1 for none."""
        if scores is not None:
            scores = to_tree_order(scores, column_leaves, tree.num_classes)
        return cls(tree, to_tree_order(logits, column_leaves, tree.num_classes), scores)

    @classmethod
    def joined(cls, parts: Sequence[Outputs]) -> Outputs:
        """One after another. Each has the same columns."""

        def column(name: str) -> Tensor | None:
            return None if getattr(parts[0], name) is None else torch.cat([getattr(part, name) for part in parts])

        logits = torch.cat([part.logits for part in parts])
        files, unseen = ([item for part in parts for item in getattr(part, name)] for name in ("files", "unseen"))
        bursts = [torch.full((len(part),), -1) if part.bursts is None else part.bursts for part in parts]
        return cls(
            parts[0].tree,
            logits,
            column("scores"),
            files,
            column("labels"),
            unseen,
            column("weights"),
            torch.cat(bursts),
        )

    @property
    def leaves(self) -> Tensor:
        """Shape (N,): the leaf that the model decides on."""
        return (self.logits if self.scores is None else self.scores).argmax(dim=1)

    @property
    def truths(self) -> Tensor:
        """The labels, for code that cannot do without."""
        if self.labels is None:
            raise InputError(ONE_LABEL_EACH)
        return self.labels

    def ranked(self, k: int) -> Tensor:
        """Shape (N, k): the model's best leaves, on the CPU."""
        return ranked_columns(self.logits if self.scores is None else self.scores, k).cpu()

    def deciding_on(self, leaves: Tensor) -> Outputs:
        """The same, with these leaves (N,) put first."""
        return replace(self, scores=self.logits.scatter(1, leaves[:, None], float("inf")))

    def cpu(self) -> Outputs:
        """The same on the CPU."""
        return replace(self, logits=self.logits.cpu(), scores=None if self.scores is None else self.scores.cpu())

    def chunks(self) -> Iterator[Outputs]:
        """The rows, a bounded number at a time."""
        size = max(1, CHUNK_NUMBERS // self.tree.num_classes)
        return (self[first : first + size] for first in range(0, len(self), size))

    def __len__(self) -> int:
        return len(self.logits)

    def __getitem__(self, rows: slice) -> Outputs:
        optional = self.scores, self.labels, self.weights, self.bursts
        scores, labels, weights, bursts = (None if column is None else column[rows] for column in optional)
        return Outputs(
            self.tree, self.logits[rows], scores, self.files[rows], labels, self.unseen[rows], weights, bursts
        )
