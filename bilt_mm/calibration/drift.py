"""Noticing that a batch of pictures, taken together, is unlike those of the calibration."""

import math

import torch
from torch import Tensor

from bilt_mm.calibration.base import PostProcessor
from bilt_mm.calibration.kept_samples import KEPT, as_kept
from bilt_mm.calibration.outputs import CHUNK_NUMBERS

# Each of three tests raises a false alarm on this share of batches at most.
_LEVEL = 0.002
# Smaller differences are real in any large batch, and matter little.
_LEAST_GAP, _LEAST_MOVED = 0.15, 0.25
_MOST_COMPARED = 2000


def signs_of(logits: Tensor) -> Tensor:
    """Shape (N, 3), from logits in the tree's order: the top softmax's log, its logit's lead, and its leaf."""
    logits = as_kept(logits.float())
    best, leaves = logits.topk(min(KEPT, logits.shape[1]), dim=1)
    lead = best[:, 0] - best.where(best > -torch.inf, torch.nan).nanmean(dim=1)
    return torch.stack([best[:, 0] - logits.logsumexp(dim=1), lead, leaves[:, 0].float()], dim=1).cpu()


def drift_warning(post: PostProcessor, signs: Tensor, mix_is_handled: bool = False) -> str:
    """How the pictures with these :func:`signs_of` differ from the calibration's; empty if they do not clearly."""
    seen, leaves = post.seen, post.hierarchy.num_classes
    if seen is None or not len(signs):
        return ""
    rows = (seen.outside < 0).nonzero()[:, 0].split(max(1, CHUNK_NUMBERS // leaves))
    usual = torch.cat([signs_of(seen.logits(leaves, chunk)) for chunk in rows])
    # Unseen classes that were allowed for, and a place's own mix, make the model less sure without harm.
    allowed = (post.unseen or 0) + _LEAST_GAP * mix_is_handled
    chance = math.sqrt(-math.log(_LEVEL) / 2 * (1 / len(signs) + 1 / len(usual)))
    gap = max(_excess_below(signs[:, part], usual[:, part]) for part in (0, 1))
    if gap > allowed + max(chance, _LEAST_GAP):
        return (
            f"The model is less sure of these {len(signs):,} pictures than of those it was calibrated on: {gap:.0%} "
            "more are unsure. They may look different, or show classes that it lacks, and the target may be missed. "
            "Label some of them, and test or calibrate on those."
        )
    moved = 0.0 if mix_is_handled else _moved_share(signs[:, 2].long(), usual[:, 2].long())
    if moved > (post.unseen or 0) + _LEAST_MOVED:
        return (
            f"These {len(signs):,} pictures have another mix of classes than those of the calibration, so the target "
            "may be missed. --adapt corrects for that."
        )
    return ""


def _excess_below(values: Tensor, usual: Tensor) -> float:
    """Kolmogorov and Smirnov's one-sided statistic: by how much more of ``values`` lie below some threshold."""
    values, usual = values.sort().values, usual.sort().values
    own, others = (torch.searchsorted(side, values, right=True) / len(side) for side in (values, usual))
    return float((own - others).max())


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
