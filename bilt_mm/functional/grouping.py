"""Rows that fall into groups."""

import torch
from torch import Tensor


def places_within(groups: Tensor) -> Tensor:
    """Shape (N,): how many before each are of its group."""
    order = groups.argsort(stable=True)
    return (torch.arange(len(groups)) - torch.searchsorted(groups[order], groups[order]))[order.argsort()]
