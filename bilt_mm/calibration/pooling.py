"""One answer for several frames, and a calibration on that unit."""

import copy

import torch
from torch import Tensor

from bilt_mm.calibration.base import PostProcessor
from bilt_mm.calibration.selective import SelectivePostProcessor
from bilt_mm.functional.distance import logsumexp_up, sum_up
from bilt_mm.functional.grouping import places_within
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.photos.boxes import BLANKS

_MULTIPLE_SHARE = 0.25
# The calibration's bursts show one class each. A group that is split two to one must not pass for such a burst.
_LEAST_POSTERIOR = 0.7


def pooled(tree: Hierarchy, logits: Tensor, units: Tensor) -> Tensor:
    """(N, K) → (U, K), for ``units`` (N,) from 0 to U − 1: the frames' mean softmax, at their mean logsumexp.

    A mean of logits would let one sure frame overrule the others. This leaves a burst with two species in doubt.
    Frames whose best leaf is "blank" or "empty" count only in a unit that has no others.
    """
    is_blank = torch.tensor([name.lower() in BLANKS for name in tree.classes])[logits.argmax(dim=1)]
    counts = ~is_blank | (units.bincount(~is_blank * 1.0)[units] == 0)
    logits, units = logits[counts], units[counts]
    sizes = units.bincount()[:, None]
    heights = sum_up(logits.logsumexp(dim=1)[None], units, len(sizes)).T / sizes
    return logsumexp_up(logits.log_softmax(dim=1).clamp(min=-1e9).T, units, len(sizes)).T - sizes.log() + heights


def for_groups(post: PostProcessor, frames: int) -> PostProcessor | None:
    """Calibrated anew on its samples' bursts, each cut into groups of so many frames. None if it knows few bursts."""
    if not (isinstance(post, SelectivePostProcessor) and (seen := post.seen) and frames > 1):
        return None if frames > 1 else post
    bursts = seen.bursts.where(seen.bursts >= 0, -1 - torch.arange(len(seen.bursts)))
    units = torch.stack([bursts, places_within(bursts) // frames]).unique(dim=1, return_inverse=True)[1]
    sizes = units.bincount()
    if (sizes[units] > 1).float().mean() < _MULTIPLE_SHARE:
        return None
    logits = pooled(post.hierarchy, seen.logits(post.hierarchy.num_classes), units)
    labels, outside = (torch.zeros_like(sizes).scatter(0, units, own) for own in (seen.labels, seen.outside))
    weights = units.bincount(seen.weights).clamp(max=1).float()
    post = copy.copy(post)
    post.least_posterior = _LEAST_POSTERIOR
    return post.fit_summaries(post.observe(logits, labels, logits.argmax(dim=1), outside, weights))
