"""Noticing that a batch of pictures, taken together, is unlike those of the calibration."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from bilt_mm.calibration.conformal_fit import effective_size
from bilt_mm.calibration.kept_samples import KEPT, as_kept
from bilt_mm.calibration.outputs import CHUNK_NUMBERS

if TYPE_CHECKING:
    from bilt_mm.calibration.base import PostProcessor

# Each of three tests raises a false alarm on this share of batches at most.
_LEVEL = 0.002
# Smaller differences are real in any large batch, and matter little.
_LEAST_GAP, _LEAST_MOVED, _LEAST_UNEXPLAINED = 0.15, 0.25, 0.1
_MOST_COMPARED = 2000


def signs_of(logits: Tensor) -> Tensor:
    """Shape (N, 4), from logits in the tree's order: the top softmax's log, its logit's lead, its leaf, the height."""
    logits = as_kept(logits.float())
    best, leaves = logits.topk(min(KEPT, logits.shape[1]), dim=1)
    lead = best[:, 0] - best.where(best > -torch.inf, torch.nan).nanmean(dim=1)
    height = logits.logsumexp(dim=1)
    return torch.stack([best[:, 0] - height, lead, leaves[:, 0].float(), height], dim=1).cpu()


def drift_warning(post: PostProcessor, signs: Tensor, mix_is_handled: bool = False) -> str:
    """How the pictures with these :func:`signs_of` differ from the calibration's; empty if they do not clearly."""
    if post.seen is None or not len(signs) or not len((usual := _usual_signs(post))[0]):
        return ""
    usual_signs, weights = usual[1], post.seen.weights[usual[0]]
    # A place's own mix makes the model less sure without harm.
    if gap := _clear_gap(post, signs, usual_signs, weights, _LEAST_GAP * mix_is_handled, _LEAST_GAP):
        return (
            f"The model is less sure of these {len(signs):,} pictures than of those it was calibrated on: {gap:.0%} "
            "more are unsure. They may look different, or show classes that it lacks, and the target may be missed. "
            "Label some of them, and test or calibrate on those."
        )
    moved = 0.0 if mix_is_handled else _moved_share(signs[:, 2].long(), usual_signs[:, 2].long())
    if moved > (post.unseen or 0) + _LEAST_MOVED:
        return (
            f"These {len(signs):,} pictures have another mix of classes than those of the calibration, so the target "
            "may be missed. --adapt corrects for that."
        )
    return ""


def unexplained_share(post: PostProcessor, logits: Tensor, ratios: Tensor) -> float:
    """By how much more of a place's logits (N, K) are unsure than a mix of known classes would be; 0 if not clearly.

    ``ratios`` (K,) say how much commoner each leaf is taken to be there than in the calibration.
    """
    assert post.seen is not None
    rows, usual = _usual_signs(post)
    weights = (post.seen.weights * post.seen.by_label(ratios))[rows]
    return _clear_gap(post, signs_of(logits), usual, weights, 0, _LEAST_UNEXPLAINED)


def _usual_signs(post: PostProcessor) -> tuple[Tensor, Tensor]:
    """The calibration's samples of known classes, and their signs."""
    seen, leaves = post.seen, post.hierarchy.num_classes
    assert seen is not None
    rows = (seen.outside < 0).nonzero()[:, 0]
    return rows, torch.cat(
        [signs_of(seen.logits(leaves, chunk)) for chunk in rows.split(max(1, CHUNK_NUMBERS // leaves))]
    )


def _clear_gap(
    post: PostProcessor, signs: Tensor, usual: Tensor, weights: Tensor, allowed: float, least: float
) -> float:
    """Beyond what is ``allowed``, and the unseen classes that the calibration allows for, it must exceed ``least``."""
    chance = math.sqrt(-math.log(_LEVEL) / 2 * (1 / len(signs) + 1 / max(1.0, effective_size(weights))))
    parts = (0, 1, 3) if post.reads_height else (0, 1)
    gap = max(_excess_below(signs[:, part], usual[:, part], weights) for part in parts)
    return gap if gap > allowed + (post.unseen or 0) + max(chance, least) else 0.0


def _excess_below(values: Tensor, usual: Tensor, weights: Tensor) -> float:
    """Kolmogorov and Smirnov's one-sided statistic: by how much more of ``values`` lie below some threshold."""
    values, (usual, order) = values.sort().values, usual.sort()
    shares = torch.cat([weights.new_zeros(1), weights[order].cumsum(dim=0) / weights.sum()])
    own = torch.searchsorted(values, values, right=True) / len(values)
    return float((own - shares[torch.searchsorted(usual, values, right=True)]).max())


def _moved_share(leaves: Tensor, usual: Tensor) -> float:
    """The total variation between the two mixes, less its mean over shuffles; 0 if any shuffle reaches it."""
    random = torch.Generator().manual_seed(0)
    leaves, usual = (side[torch.randperm(len(side), generator=random)[:_MOST_COMPARED]] for side in (leaves, usual))
    pooled = torch.cat([leaves, usual]).unique(return_inverse=True)[1]
    weights = torch.cat([torch.full((len(leaves),), 1 / len(leaves)), torch.full((len(usual),), -1 / len(usual))])
    orders = (torch.randperm(len(pooled), generator=random) for _ in range(round(1 / _LEVEL) - 1))
    shuffled = torch.stack([pooled[order].bincount(weights).abs().sum() / 2 for order in orders])
    own = pooled.bincount(weights).abs().sum() / 2
    return float(own - shuffled.mean()) if own > shuffled.max() + 1e-6 else 0.0
