"""The objectives that BiLT is compared with.

Targets are weights (B, C_h), one tensor for each level, coarse to fine: one-hot for a label, mixed under
Mixup, and zero where the class is unknown. ``parents`` is as in :mod:`bilt_mm.functional.distance`. Every
loss is a mean over the batch.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from bilt_mm.functional.aigdl import FactoredAffinity
from bilt_mm.functional.distance import logsumexp_up, spread_down, sum_up

_SMALLEST_MIXTURE = 1e-7
_SIMILARITY_STEPS = 100


def largest_distance(level_sizes: Sequence[int]) -> int:
    """max(D), and 1 for a single class. Levels of one class separate nothing."""
    return max(1, sum(size > 1 for size in level_sizes))


def hierarchical_cross_entropy(
    logits: Tensor, targets: Sequence[Tensor], parents: Sequence[Tensor], level_weights: Sequence[float]
) -> Tensor:
    """HXE: −Σ_h w_h·[log P(y^h) − log P(y^{h−1})], with P the softmax summed up the tree.

    A leaf that is repeated downward has the probability of the level above, and so adds nothing there.
    """
    log_sums = [logits.log_softmax(dim=1)]
    for parent, size in zip(parents[::-1], [*(len(above) for above in parents[-2::-1]), 1], strict=True):
        log_sums.insert(0, logsumexp_up(log_sums[0], parent, size))
    steps = zip(level_weights, targets, log_sums[1:], log_sums[:-1], parents, strict=True)
    terms = [w * (t * (spread_down(above, parent) - own)).sum() for w, t, own, above, parent in steps]
    return torch.stack(terms).sum() / len(logits)


def soft_label_divergence(
    logits: Tensor, target: Tensor, parents: Sequence[Tensor], beta: float, labels_per_image: int | None = None
) -> Tensor:
    """Soft-Labels: KL(t ‖ softmax(z)), with t = softmax(−β·D[y, :]/max(D)) and ``target`` that of the leaves."""
    sharpness = beta / largest_distance([len(parent) for parent in parents])
    soft = FactoredAffinity(parents, None, 0.0, logits.dtype, labels_per_image).mixed_neighbours(target, sharpness)
    return F.kl_div(logits.log_softmax(dim=1), soft, reduction="batchmean")


def level_inconsistency(coarse: Tensor, fine: Tensor, parent: Tensor) -> Tensor:
    """HAF's JS(p^h, q^h), where q^h sums p^{h+1} over children. Both arguments are log-probabilities."""
    first, second = _divergences_from_mixture(coarse, logsumexp_up(fine, parent, coarse.shape[1]))
    return (first + second).mean() / 2


def weight_misalignment(coarse: Tensor, fine: Tensor, parent: Tensor) -> Tensor:
    """HAF's −mean_v cos(ŵ_v, Σ ŵ_child), from two levels' unit weight rows, (C_h, d) and (C_{h+1}, d)."""
    return -F.cosine_similarity(coarse, sum_up(fine.T, parent, len(coarse)).T, dim=1).mean()


def margin_shortfall(log_probabilities: Tensor, target: Tensor, margin: float) -> Tensor:
    """HAF's ½[(m − KL(a‖M))₊ + (m − KL(b‖M))₊], M = (a + b)/2, averaged over pairs of different classes.

    Each sample is paired with the next of the batch, which is in random order. Without such a pair it is 0.
    """
    other = target.roll(1, dims=0)
    differ = target.sum(dim=1) * other.sum(dim=1) - (target * other).sum(dim=1)
    first, second = _divergences_from_mixture(log_probabilities, log_probabilities.roll(1, dims=0))
    shortfall = ((margin - first).relu() + (margin - second).relu()) / 2
    return (differ * shortfall).sum() / differ.sum().clamp_min(_SMALLEST_MIXTURE)


def frame_cosines(distances: Tensor, gamma: float) -> Tensor:
    """HAFrame's S = (1 − s)·E + s, E = exp(−γ·D/max(D)), for the lowest s on its grid that leaves S PSD.

    E is positive definite for a tree's distances, so S is PSD exactly if s ≥ −1/(1ᵀE⁻¹1 − 1). One linear solve
    thus replaces a decomposition per step. As 1ᵀE⁻¹1 ≤ K, the first step, −1/(K − 1), always qualifies.
    """
    size = len(distances)
    if size == 1:
        return torch.ones(1, 1, dtype=torch.float64)
    kernel = (distances.double() * (-gamma / distances.max().item())).exp()
    magnitude = torch.linalg.solve(kernel, kernel.new_ones(size)).sum().item()
    steps = torch.linspace(-1 / (size - 1), -1, _SIMILARITY_STEPS, dtype=torch.float64)
    floor = min(steps[steps * (magnitude - 1) >= -1].tolist(), default=steps[0].item())
    return (1 - floor) * kernel + floor


def random_frame(cosines: Tensor) -> Tensor:
    """W = V·Λ^½·Qᵀ with S = V·Λ·Vᵀ and Q random and orthogonal, so that W·Wᵀ = S. Shape (K, K)."""
    values, vectors = torch.linalg.eigh(cosines)
    rotation, _ = torch.linalg.qr(torch.randn_like(cosines))
    return (vectors * values.clamp_min(0).sqrt()) @ rotation.T


def cosine_misfit(features: Tensor, frame: Tensor, target: Tensor) -> Tensor:
    """HAFrame's Σ_k (cos(f, w_k) − S[y, k])², with S = W·Wᵀ and ``target`` that of the leaves.

    Under Mixup, S[y, :] is mixed, which has the gradient of the mixed losses.
    """
    known = target.sum(dim=1, keepdim=True)
    wanted = (target / known.clamp_min(_SMALLEST_MIXTURE)) @ frame
    return (known * ((F.normalize(features, dim=1) - wanted) @ frame.T).square()).sum() / len(features)


def _divergences_from_mixture(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """KL(a‖M) and KL(b‖M), each (B,), from log a and log b."""
    log_mixture = (torch.logaddexp(first, second) - math.log(2)).clamp_min(math.log(_SMALLEST_MIXTURE))
    return (first.exp() * (first - log_mixture)).sum(dim=1), (second.exp() * (second - log_mixture)).sum(dim=1)
