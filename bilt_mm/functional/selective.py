"""Thresholds at which the answers that are given keep a target, with high probability."""

import math
from typing import NamedTuple

import torch
from scipy.special import betainc
from torch import Tensor

from bilt_mm.functional.cautions import sweep


class Thresholds(NamedTuple):
    """The posterior that an answer needs if it names a class, and if it names a group. +inf allows none."""

    of_class: float
    of_group: float


class Candidates(NamedTuple):
    """The answers (N, S) that N labelled samples could get, from specific to general.

    Attributes:
        posteriors: Shape (N, S).
        specificity: Shape (N, S): 1 for a class, and 0 for a withdrawn answer.
        is_right: Shape (N, S).
        is_tested: Shape (N, S): whether the sample's label is fine enough to judge such an answer.
        is_far: Shape (N,): whether its answer is withdrawn in any case.
        shares: Shape (N,): how much each counts among the pictures to come; 1 unless their mix is another.
        weights: Shape (N,): the part of an independent sample that each is worth.
    """

    posteriors: Tensor
    specificity: Tensor
    is_right: Tensor
    is_tested: Tensor
    is_far: Tensor
    shares: Tensor
    weights: Tensor


def names_a_class(specificity: Tensor) -> Tensor:
    """A group of one class says as much as that class."""
    return specificity > 1 - 1e-6


def selected_steps(posteriors: Tensor, specificity: Tensor, thresholds: Thresholds, is_far: Tensor) -> Tensor:
    """Shape (N, 1): the column of the first candidate that reaches its threshold, or else the last."""
    is_class = names_a_class(specificity)
    reaches = (is_class & (posteriors >= thresholds.of_class)) | (~is_class & (posteriors >= thresholds.of_group))
    passed = (reaches & ~is_far[:, None]).long().cumsum(dim=1) == 0
    return passed[:, :-1].long().sum(dim=1, keepdim=True)


def certified_thresholds(candidates: Candidates, target: float, delta: float, least: float) -> Thresholds:
    """The lowest from ``least`` on that pass :func:`is_certified`: for the answers that name a class, then for all."""
    posteriors, specificity, is_right, is_tested, is_far, shares, weights = candidates
    is_class = names_a_class(specificity)
    is_given = is_tested & (specificity > 0) & ~is_far[:, None]
    counts = torch.stack([is_given, is_given & ~is_right], dim=2) * shares.double()[:, None, None]
    values = torch.cat([counts * weights[:, None, None], counts], dim=2)

    def lowest(cautions: Tensor, own: Tensor) -> float:
        points, totals = sweep(cautions, own)
        # Long bursts weigh little in the test, yet are many of the pictures.
        is_kept = totals[:, 3] <= (1 - target) * totals[:, 2]
        passing = points[is_certified(totals[:, 0], totals[:, 1], target, delta) & is_kept]
        # Just above the point, by more than another batch size or runtime would round.
        return max(least, float(passing[0]) + 1e-6) if len(passing) else math.inf

    never = torch.full_like(posteriors[:, :1], torch.inf)
    of_class = lowest(
        torch.cat([posteriors[:, :1], never], dim=1), torch.stack([values[:, 0], 0 * values[:, 0]], dim=1)
    )
    is_named = posteriors[:, :1] >= of_class
    cautions = posteriors.masked_fill(is_class, -torch.inf).masked_fill(is_named | (specificity <= 0), torch.inf)
    return Thresholds(of_class, lowest(cautions, values))


def is_certified(given: Tensor, wrong: Tensor, target: float, delta: float) -> Tensor:
    """Whether P(Binomial(given, 1 − target) ≤ wrong) ≤ δ, for counts (M,) that need not be whole.

    That probability is the regularised incomplete beta function I_target(given − wrong, wrong + 1).
    """
    given, wrong = given.clamp(min=0), wrong.clamp(min=0)
    return torch.from_numpy(betainc((given - wrong).clamp(min=1e-9).numpy(), (wrong + 1).numpy(), target) <= delta)
