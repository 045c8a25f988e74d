"""An estimator, a rule and a caution, as one module."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

from bilt_mm.calibration.estimator import Estimator
from bilt_mm.functional.cautions import answer_steps
from bilt_mm.functional.columns import to_tree_order

Rule = Callable[[Tensor, Tensor], Tensor]
"""From candidates' posteriors and sIG to their cautions; see ``bilt_mm.functional.cautions``."""


class Answers(NamedTuple):
    """What a post-processor says of N samples, on a tree of depth H.

    Attributes:
        node: Shape (N,), int64: the answer. A leaf's node is its class index.
        confidence: Shape (N,): its estimated posterior.
        path_nodes: Shape (N, H + 1): from the starting leaf up to the root; a shallow leaf repeats.
        path_confidence: Shape (N, H + 1): the estimated posterior of each.
        curve_nodes: Shape (N, S): the candidates of the rule in use, from specific to general.
        curve_cautions: Shape (N, S): at caution c the answer is the first candidate with c or more here.
    """

    node: Tensor
    confidence: Tensor
    path_nodes: Tensor
    path_confidence: Tensor
    curve_nodes: Tensor
    curve_cautions: Tensor


class Decider(nn.Module):
    """Maps logits (N, K) and starting leaves (N,) to answers. It does not check its input.

    Attributes:
        columns: The leaf of each column that ``forward`` gets, if they are not in the tree's order.
    """

    caution: Tensor
    columns: Tensor | None = None

    def __init__(self, estimator: Estimator, rule: Rule, caution: Tensor) -> None:
        super().__init__()
        self.estimator = estimator
        self.rule = rule
        self.register_buffer("caution", caution)

    def forward(self, logits: Tensor, start: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """``node``, ``confidence``, ``path_nodes`` and ``path_confidence``, as in :class:`Answers`."""
        if self.columns is not None:
            logits, start = to_tree_order(logits, self.columns, self.estimator.rings.sizes[0]), self.columns[start]
        return self.answers(logits, start)[:4]

    def answers(self, logits: Tensor, start: Tensor) -> Answers:
        """The same, with the curve."""
        nodes, posteriors = self.estimator.estimate(self.estimator.summarize(logits, start))
        cautions = self.rule(posteriors, self.estimator.rings.specificity[nodes])
        steps = answer_steps(cautions, self.caution)
        node, confidence = nodes.gather(1, steps)[:, 0], posteriors.gather(1, steps)[:, 0]
        path = self.estimator.path_through(node, logits, nodes, posteriors)
        return Answers(node, confidence, *path, nodes, cautions)
