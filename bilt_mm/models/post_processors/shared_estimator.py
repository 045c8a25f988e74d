"""The default estimator: one small model of the rings, shared by all leaves."""

import torch
from torch import Tensor
from torch.nn import functional as F

from bilt_mm.functional.minimise import minimise
from bilt_mm.functional.rings import TINY, centred, running_posteriors
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.models.post_processors.estimator import Estimator, Summary

TEMPERATURES = (1.0, 2.0)


class SharedEstimator(Estimator):
    """A multinomial regression over the rings, on their log-probabilities at a few temperatures."""

    learns = True
    weights: Tensor

    def __init__(self, tree: Hierarchy) -> None:
        super().__init__(tree)
        self.register_buffer("weights", torch.eye(len(TEMPERATURES))[0])

    def summarize(self, logits: Tensor, start: Tensor) -> Summary:
        shifted = centred(logits)
        masses = [self.rings.around((shifted / heat).softmax(dim=1), start) for heat in TEMPERATURES]
        return {"start": start, "log_masses": torch.stack(masses, dim=2).clamp(min=TINY).log()}

    def fit(self, summary: Summary, labels: Tensor) -> None:
        truths, prior = self.rings.ring_of(summary["start"], labels), self.weights.double()

        def loss(weights: Tensor) -> Tensor:
            misfit = F.cross_entropy(self._scores(summary, weights), truths, reduction="sum")
            return (misfit + (weights - prior).square().sum()) / len(labels)

        self.weights.copy_(minimise(loss, prior, steps=100, tolerance=1e-7)[0])

    def estimate(self, summary: Summary) -> tuple[Tensor, Tensor]:
        posteriors = self._scores(summary, self.weights).softmax(dim=1)
        return self.rings.path_nodes[summary["start"]], running_posteriors(posteriors)

    def _scores(self, summary: Summary, weights: Tensor) -> Tensor:
        scores = (summary["log_masses"] * weights).sum(dim=2)
        return scores.masked_fill(self.rings.ring_sizes[summary["start"]] == 0, -torch.inf)
