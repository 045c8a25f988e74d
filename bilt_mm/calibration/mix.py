"""Estimating a place's mix of classes from its unlabelled pictures (Saerens, Latinne and Decaestecker, 2002)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from bilt_mm.calibration.decider import Answers
from bilt_mm.calibration.estimator import minimise
from bilt_mm.calibration.kept_samples import KeptSamples, as_kept

# In pictures for each class: how strongly the estimate is pulled towards the calibration's mix.
_PULLS = (2.0, 0.5, 0.1)
_FOLDS, _ROUNDS = 4, 100
# In nats, over all pictures: a gain below this is no evidence.
_LEAST_GAIN = 5.0
# Shares from fewer pictures can pass that test, and still cost accuracy.
_FEWEST_PICTURES = 100
_MOST_NUMBERS = 2**25


class Mix(NamedTuple):
    """Each leaf's share (K,) of a place's pictures, and what to add to its logit (K,) there."""

    shares: Tensor
    shift: Tensor


def estimate_place(
    seen: KeptSamples, logits: Tensor, leaves: int, shift: Tensor | None, answer: Callable[[Tensor, Tensor], Answers]
) -> tuple[Tensor, Tensor] | None:
    """Each leaf's shift (K,) for the place of ``logits``, and how much commoner it is there than in ``seen``.

    ``shift`` and ``answer`` are the post-processor's so far. None as for :func:`estimate_mix`.
    """
    # A checklist stays in force.
    listed = torch.zeros(leaves) if shift is None else shift.where(shift == -torch.inf, 0)
    known = seen.known_rows(leaves)
    rows, logits = evenly(known[listed[seen.labels[known]] == 0], leaves), evenly(logits, leaves).cpu()
    if not (len(rows) and len(logits)):
        return None
    unseen = answer(logits, logits.argmax(dim=1)).unseen
    weights = torch.ones(len(logits)) if unseen is None else 1 - unseen
    with torch.inference_mode(False), torch.no_grad():
        place = as_kept(logits.float().clone()) + listed
        mix = estimate_mix(seen.logits(leaves, rows) + listed, seen.labels[rows], place, weights.clone())
    if mix is None:
        return None
    sizes = seen.labels[known].bincount(minlength=leaves)
    return mix.shift + listed, mix.shares * listed.exp() / sizes.clamp(min=1)


def estimate_mix(calibration: Tensor, labels: Tensor, logits: Tensor, weights: Tensor) -> Mix | None:
    """None if the place's pictures give no clear sign of another mix than the calibration's.

    With p = softmax(z/T) and π its mean over the calibration, EM finds the shares π' that make Σ_k p_k·π'_k/π_k
    greatest on the place's pictures. The pull towards π is chosen by cross-validation, and must beat no change by more
    than the error in π alone would.

    Args:
        calibration: Logits (M, K).
        labels: Their true leaves.
        logits: The place's, (N, K).
        weights: Shape (N,): the probability that each of those is of a known class.
    """
    if len(logits) < _FEWEST_PICTURES:
        return None
    temperature = _temperature(calibration, labels)
    source, classes = _usual_shares((calibration / temperature).softmax(dim=1))
    likelihoods, folds = (logits / temperature).softmax(dim=1) / source, torch.arange(len(logits)) % _FOLDS

    def gain(pull: float) -> float:
        total = 0.0
        for held in (folds == fold for fold in range(_FOLDS)):
            shares = _shares(likelihoods[~held], weights[~held], source, pull * classes)
            total += float(weights[held] @ (likelihoods[held] @ shares).log())
        return total

    best, pull = max((gain(pull), pull) for pull in _PULLS)
    if best < _LEAST_GAIN + float(weights.sum()) * classes / (2 * len(labels)):
        return None
    shares = _shares(likelihoods, weights, source, pull * classes)
    return Mix(shares, temperature * (shares / source).log())


def evenly(rows: Tensor, num_leaves: int) -> Tensor:
    """An even sample of them, small enough to hold all its logits."""
    return rows[:: 1 + len(rows) * num_leaves // _MOST_NUMBERS]


def _usual_shares(probabilities: Tensor) -> tuple[Tensor, int]:
    """π, and the number of classes in use. As far as chance explains its unevenness, it is taken for even."""
    mean, variance = probabilities.mean(dim=0), probabilities.var(dim=0, correction=0).sum() / len(probabilities)
    even = (mean > 0) / (mean > 0).sum()
    shares = mean.lerp(even, (variance / (mean - even).square().sum().clamp(min=1e-12)).clamp(max=1))
    shares += 0.1 / len(probabilities)
    return shares / shares.sum(), int((mean > 0).sum())


def _shares(likelihoods: Tensor, weights: Tensor, source: Tensor, pull: float) -> Tensor:
    shares = source
    for _ in range(_ROUNDS):
        counts = shares * ((weights / (likelihoods @ shares)) @ likelihoods) + pull * source
        shares, before = counts / counts.sum(), shares
        if (shares - before).abs().sum() < 1e-4:
            break
    return shares


def _temperature(logits: Tensor, labels: Tensor) -> float:
    # A truth whose logit is −inf says nothing about T, and −inf/T has no gradient.
    usable = logits.gather(1, labels[:, None])[:, 0] > -torch.inf
    shifted = (logits - logits.amax(dim=1, keepdim=True))[usable].clamp(min=-1e4)

    def loss(log_heat: Tensor) -> Tensor:
        misfit = F.cross_entropy(shifted / log_heat.exp(), labels[usable], reduction="sum")
        return (misfit + log_heat.square().sum()) / len(labels)

    return float(minimise(loss, torch.zeros(1), steps=30, tolerance=1e-4)[0].exp())
