"""Shares of pictures, with intervals that count scenes and not their frames."""

import math
from typing import Any

from torch import Tensor

_Z = 1.96


def wilson_share(right: int, images: int, worth: float) -> dict[str, Any]:
    """``images``, ``accuracy``, and the ``low`` and ``high`` of Wilson's 95% interval of ``worth`` scenes."""
    share = right / images
    centre, spread = share * worth + _Z**2 / 2, _Z * math.sqrt(worth * share * (1 - share) + _Z**2 / 4)
    low, high = (min(1.0, max(0.0, (centre + side * spread) / (worth + _Z**2))) for side in (-1, 1))
    return {"images": images, "accuracy": share, "low": low, "high": high}


def share_of(is_right: Tensor, weights: Tensor) -> dict[str, Any]:
    """The same of N pictures, each of which is worth its weight (N,)."""
    return wilson_share(int(is_right.sum()), len(is_right), float(weights.sum()))


def shares_by(keys: Tensor, is_right: Tensor, weights: Tensor) -> dict[int, dict[str, Any]]:
    """The same for each of the ``keys`` (N,) that occurs."""
    images, right, worth = (keys.bincount(values).tolist() for values in (None, is_right.double(), weights))
    return {key: wilson_share(int(right[key]), count, worth[key]) for key, count in enumerate(images) if count}


def class_precision(answers: Tensor, truths: Tensor, weights: Tensor, num_leaves: int) -> dict[int, dict[str, Any]]:
    """For each leaf that some of the ``answers`` (N,) name, how often those are right."""
    is_named = answers < num_leaves
    return shares_by(answers[is_named], (answers == truths)[is_named], weights[is_named])
