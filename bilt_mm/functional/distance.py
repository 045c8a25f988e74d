"""The LCA distance D without its dense matrix.

D[i, j] is the number of levels at which the ancestors of i and j differ. ``parents`` describes the levels
down to the one in question, coarse to fine: ``parents[l][c]`` is the class, one level up, of class c. The
first level's parent is the root, 0.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def pair_distances(lineages: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """D[first, second] for index tensors that broadcast; ``lineages`` (K, H) is each leaf's class per level."""
    return (lineages[first] != lineages[second]).sum(dim=-1)


def distance_product(weights: Tensor, parents: Sequence[Tensor]) -> Tensor:
    """``weights @ D`` for weights (B, C), in time and memory linear in B × C.

    With P_l the weights summed up to level l, (D·w)_k = Σ_l (Σw − P_l[ancestor of k at l]).
    """
    return _DistanceProduct.apply(weights, *parents)


def distance_rows(labels: Tensor, parents: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """``D[labels]``, shape (B, C): the depth, less one for each ancestor shared with the label."""
    ancestors = [labels]
    for parent in parents[:0:-1]:
        ancestors.append(parent[ancestors[-1]])
    rows = torch.full((len(labels), 1), len(parents), dtype=dtype, device=labels.device)
    shared = torch.full_like(rows, -1)
    for parent, ancestor in zip(parents, reversed(ancestors), strict=True):
        rows = spread_down(rows, parent).scatter_add_(1, ancestor[:, None], shared)
    return rows


def sum_up(values: Tensor, groups: Tensor, num_groups: int) -> Tensor:
    """(B, C) → (B, num_groups): the sum over the members of each group."""
    return values.new_zeros(values.shape[0], num_groups).scatter_add_(1, groups.expand_as(values), values)


def logsumexp_up(values: Tensor, groups: Tensor, num_groups: int) -> Tensor:
    """(B, C) → (B, num_groups): the logsumexp over the members of each group, none of which may be empty."""
    peaks = values.new_zeros(len(values), num_groups).scatter_reduce(
        1, groups.expand_as(values), values.detach(), "amax", include_self=False
    )
    return peaks + sum_up((values - spread_down(peaks, groups)).exp(), groups, num_groups).log()


def spread_down(values: Tensor, groups: Tensor) -> Tensor:
    """(B, num_groups) → (B, C): each member gets the value of its group."""
    return values.gather(1, groups.expand(values.shape[0], -1))


def _up_and_down(weights: Tensor, parents: Sequence[Tensor]) -> Tensor:
    sums = [weights]
    for parent, above in zip(parents[:0:-1], parents[-2::-1], strict=True):
        sums.append(sum_up(sums[-1], parent, len(above)))
    product = len(parents) * sums[-1].sum(dim=1, keepdim=True)
    for parent, level_sum in zip(parents, reversed(sums), strict=True):
        product = spread_down(product, parent).sub_(level_sum)
    return product


class _DistanceProduct(torch.autograd.Function):
    """D is symmetric, so the gradient is the same product, and no intermediate needs keeping."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, *parents: Tensor) -> Tensor:
        ctx.save_for_backward(*parents)
        return _up_and_down(weights, parents)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        parents = ctx.saved_tensors
        return _up_and_down(gradients[0], parents), *(None for _ in parents)
