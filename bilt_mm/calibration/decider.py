"""An estimator, a rule and a caution, as one module."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bilt_mm.calibration.estimator import Estimator, Summary
from bilt_mm.calibration.kept_samples import as_kept
from bilt_mm.functional.cautions import answer_steps, leaf_thresholds
from bilt_mm.functional.score_columns import to_tree_order

Rule = Callable[[Tensor, Tensor], Tensor]
"""From candidates' posteriors and sIG to their cautions; see ``bilt_mm.functional.cautions``."""


class _Answers(NamedTuple):
    node: Tensor
    confidence: Tensor
    path_nodes: Tensor
    path_confidence: Tensor
    curve_nodes: Tensor
    curve_cautions: Tensor


class Answers(_Answers):
    """What a post-processor says of N samples, on a tree of depth H.

    Attributes:
        node: Shape (N,), int64: the answer. A leaf's node is its class index.
        confidence: Shape (N,): its estimated posterior.
        path_nodes: Shape (N, H + 1): from the starting leaf up to the root; a shallow leaf repeats.
        path_confidence: Shape (N, H + 1): the estimated posterior of each.
        curve_nodes: Shape (N, S): the candidates of the rule in use, from specific to general.
        curve_cautions: Shape (N, S): at caution c the answer is the first candidate with c or more here.
        threshold: Shape (N,): the confidence that the starting leaf needs in order to be the answer.
        unseen: Shape (N,): the probability of a class that the tree lacks; None unless it was fitted for such.
    """

    # Not among the fields, since programs unpack those six.
    threshold: Any = None
    unseen: Tensor | None = None

    @classmethod
    def joined(cls, parts: Sequence["Answers"]) -> "Answers":
        """Those of several chunks."""
        answers = cls(*map(torch.cat, zip(*parts, strict=True)))
        answers.threshold = torch.cat([part.threshold for part in parts])
        unseen = [part.unseen for part in parts if part.unseen is not None]
        answers.unseen = torch.cat(unseen) if unseen else None
        return answers


Ranking = Callable[[Tensor], Tensor]
"""A model's own way from logits (N, K) to the scores (N, K) that it ranks by, both in the tree's order."""


class Place(NamedTuple):
    """What a checklist, or a place's own mix of classes, does to a model's outputs.

    Attributes:
        shift: Shape (K,): what is added to each leaf's logit; −inf for a leaf that does not occur.
        ranking: The model's, if it is known. Otherwise a decision stays unless the place rules it out, or makes
            another leaf the likeliest.
    """

    shift: Tensor
    ranking: Ranking | None = None

    def __call__(self, logits: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
        """The logits (N, K) and the decided leaves (N,) at this place."""
        shift = self.shift.to(logits.device)
        # Its calibration rests on what was kept of the samples, so new ones must lose the same.
        moved = as_kept(logits.float()) + shift
        # A model may give no chance to any class of a checklist.
        moved = torch.where(moved.amax(dim=1, keepdim=True) > -torch.inf, moved, shift)
        if self.ranking is not None:
            return moved, self.ranking(moved).masked_fill(shift == -torch.inf, -torch.inf).argmax(dim=1)
        likeliest = moved.argmax(dim=1)
        stays = (likeliest == logits.argmax(dim=1)) & (shift[start] > -torch.inf)
        return moved, torch.where(stays, start, likeliest)


class Decider(nn.Module):
    """Maps logits (N, K) and starting leaves (N,) to answers. It does not check its input.

    Attributes:
        columns: The leaf of each column that ``forward`` gets, if they are not in the tree's order.
        place: The place that it answers for, if any.
    """

    caution: Tensor
    columns: Tensor | None = None

    def __init__(self, estimator: Estimator, rule: Rule, caution: Tensor, place: Place | None = None) -> None:
        super().__init__()
        self.estimator = estimator
        self.rule, self.place = rule, place
        self.register_buffer("caution", caution)

    def forward(self, logits: Tensor, start: Tensor) -> tuple[Tensor, ...]:
        """``node``, ``confidence``, ``path_nodes``, ``path_confidence`` and any ``unseen``, as in :class:`Answers`."""
        if self.columns is not None:
            logits, start = to_tree_order(logits, self.columns, self.estimator.rings.sizes[0]), self.columns[start]
        answers = self.answers(logits, start)
        return answers[:4] if answers.unseen is None else (*answers[:4], answers.unseen)

    def answers(self, logits: Tensor, start: Tensor, place: Place | None = None) -> Answers:
        """The same with the curve, for logits that are in the tree's order, and perhaps for another place."""
        moved, summary, nodes, posteriors = self.candidates(logits, start, place)
        specificity = self.estimator.rings.specificity[nodes]
        cautions = self.rule(posteriors, specificity)
        steps, threshold = self.chosen(logits, posteriors, specificity, cautions)
        node, confidence = nodes.gather(1, steps)[:, 0], posteriors.gather(1, steps)[:, 0]
        path = self.estimator.path_through(node, moved, nodes, posteriors)
        # A group that holds every class of the model would be given to any picture, so that answer is withdrawn.
        is_withdrawn, root = specificity.gather(1, steps)[:, 0] <= 0, len(self.estimator.rings.specificity) - 1
        node, confidence = node.masked_fill(is_withdrawn, root), confidence.masked_fill(is_withdrawn, 1)
        answers = Answers(node, confidence, *path, nodes, cautions)
        answers.threshold, answers.unseen = threshold, self.estimator.unseen(summary)
        return answers

    def candidates(
        self, logits: Tensor, start: Tensor, place: Place | None = None
    ) -> tuple[Tensor, Summary, Tensor, Tensor]:
        """The logits at its place, their summary, and the candidate nodes (N, S) with their posteriors."""
        if (place := place or self.place) is None:
            moved, summary = logits, self.estimator.summarize(logits, start)
        else:
            moved, start = place(logits, start)
            summary = self.estimator.summarize(moved, start) | self.estimator.of_any_place(logits)
        return moved, summary, *self.estimator.estimate(summary)

    def chosen(
        self, logits: Tensor, posteriors: Tensor, specificity: Tensor, cautions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The column (N, 1) of each answer, and the posterior (N,) that the first candidate needed."""
        return answer_steps(cautions, self.caution), leaf_thresholds(self.rule, posteriors, specificity, self.caution)
