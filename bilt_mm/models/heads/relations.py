"""The state behind one level's D~ = β·Δ − D: the tree's distances, and the learned matrix W."""

import torch
from torch import Tensor, nn

from bilt_mm.functional.aigdl import DenseAffinity, FactoredAffinity
from bilt_mm.hierarchy import Hierarchy


class DenseRelation(nn.Module):
    """The paper's form: W is C × C, and starts constant at 1/C."""

    distances: Tensor

    def __init__(self, hierarchy: Hierarchy, level: int, learned: bool) -> None:
        super().__init__()
        self.register_buffer("distances", hierarchy.distances(level).float(), persistent=False)
        self.weight = nn.Parameter(torch.full_like(self.distances, 1 / len(self.distances))) if learned else None

    def affinity(self, beta: float, dtype: torch.dtype, labels_per_image: int | None = None) -> DenseAffinity:
        weight = None if self.weight is None else self.weight.to(dtype)
        return DenseAffinity(self.distances.to(dtype), weight, beta)

    def delta_rows(self, labels: Tensor) -> Tensor | None:
        if self.weight is None:
            return None
        return nn.functional.normalize(self.weight[labels].scatter_(1, labels[:, None], 0.0), dim=1)


class FactoredRelation(nn.Module):
    """The compact form: W = U·Vᵀ of a given rank, which also starts constant at 1/C."""

    parents: Tensor

    def __init__(self, hierarchy: Hierarchy, level: int, learned: bool, rank: int) -> None:
        super().__init__()
        self.level_sizes = hierarchy.level_sizes[:level]
        self.register_buffer("parents", torch.cat(hierarchy.level_parents[:level]), persistent=False)
        self.left: nn.Parameter | None = None
        self.right: nn.Parameter | None = None
        if learned:
            size = self.level_sizes[-1]
            # Columns of about unit length make a step on V move W as far as a step on a dense W would.
            left, right = torch.randn(size, rank) * size**-0.5, torch.zeros(size, rank)
            left[:, 0] = right[:, 0] = size**-0.5
            self.left, self.right = nn.Parameter(left), nn.Parameter(right)

    def affinity(self, beta: float, dtype: torch.dtype, labels_per_image: int | None = None) -> FactoredAffinity:
        factors = None
        if self.left is not None and self.right is not None:
            factors = (self.left.to(dtype), self.right.to(dtype))
        return FactoredAffinity(self.parents.split(self.level_sizes), factors, beta, dtype, labels_per_image)

    def delta_rows(self, labels: Tensor) -> Tensor | None:
        if self.left is None or self.right is None:
            return None
        return nn.functional.normalize((self.left[labels] @ self.right.T).scatter_(1, labels[:, None], 0.0), dim=1)


def build_relation(
    hierarchy: Hierarchy, level: int, learned: bool, rank: int | None
) -> DenseRelation | FactoredRelation:
    """The dense form, unless ``rank`` is given and its two factors are smaller than the matrix."""
    if rank is None or hierarchy.level_sizes[level - 1] <= 2 * rank:
        return DenseRelation(hierarchy, level, learned)
    return FactoredRelation(hierarchy, level, learned, rank)
