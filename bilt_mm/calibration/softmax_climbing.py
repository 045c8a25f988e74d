"""Climbing on plain softmax sums (Goren et al. 2024)."""

from torch import Tensor

from bilt_mm.calibration.base import PostProcessor
from bilt_mm.calibration.estimator import Estimator, Summary
from bilt_mm.functional.rings import centred, running_posteriors


class SoftmaxEstimator(Estimator):
    """A node's posterior is the softmax mass under it."""

    def summarize(self, logits: Tensor, start: Tensor) -> Summary:
        return {"start": start, "ring_masses": self.rings.around(centred(logits).softmax(dim=1), start)}

    def estimate(self, summary: Summary) -> tuple[Tensor, Tensor]:
        return self.rings.path_nodes[summary["start"]], running_posteriors(summary["ring_masses"])


class SoftmaxClimbingPostProcessor(PostProcessor):
    """Climbs until the softmax mass under the node reaches a threshold, given or chosen conformally.

    Arguments as for :class:`PostProcessor`.
    """

    def _new_estimator(self) -> Estimator:
        return SoftmaxEstimator(self.hierarchy)
