"""The BiLT + AIGDL objective of one level (Lu, Xu, Bao, Yang and Huang, AAAI 2025).

The paper prints its losses without the minus sign, and p_k for p_j in the risk. This is what its code does.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from bilt_mm.functional.affinity import Affinity


def level_weight(level: int, depth: int, alpha: float) -> float:
    """exp(α·(h − H)), the weight of level h = 1..H."""
    return math.exp(alpha * (level - depth))


@torch.no_grad()
def soft_targets(affinity: Affinity, target: Tensor, epsilon: float, gamma: float) -> Tensor:
    """t = (1 − ε)·onehot(y) + ε·softmax(γ·D~[y, :]), shape (B, C).

    ``target`` is labels (B,), where a negative one gives a row of zeros, or weights (B, C), which mix the
    t of each class.
    """
    if target.ndim == 2:
        return torch.lerp(target, affinity.mixed_neighbours(target, gamma), epsilon) if epsilon else target
    labels = target.clamp_min(0)
    neighbours = affinity.rows(labels).mul_(gamma).softmax(dim=1)
    known = (target >= 0).to(neighbours.dtype)[:, None]
    return neighbours.mul_(epsilon * known).scatter_add_(1, labels[:, None], (1 - epsilon) * known)


def level_loss(
    logits: Tensor,
    affinity: Affinity,
    target: Tensor,
    epsilon: float,
    gamma: float,
    detach_in_delta: bool = False,
) -> Tensor:
    """CE(z, y) + CE(s, t), each a mean over the batch, with s = D~·softmax(z).

    Args:
        logits: z, shape (B, C).
        affinity: D~.
        target: Labels (B,), or weights (B, C). A sample whose class at this level is unknown has the label
            −1, or lacks that share of its weight; it adds nothing, but still counts in the mean.
        epsilon: ε.
        gamma: γ.
        detach_in_delta: Stop the gradient to the logits through Δ.
    """
    log_probabilities = logits.log_softmax(dim=1)
    if target.ndim == 2:
        flat = -(target * log_probabilities).sum()
    else:
        flat = F.nll_loss(log_probabilities, target, ignore_index=-1, reduction="sum")
    scores = affinity.scores(log_probabilities.exp(), detach_in_delta)
    risk = F.cross_entropy(scores, soft_targets(affinity, target, epsilon, gamma), reduction="sum")
    return (flat + risk) / len(logits)
