"""Running a config's ``decision_rule`` behind any MMPretrain classifier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmpretrain.registry import MODELS
from mmpretrain.structures import DataSample
from torch import Tensor, nn

from bilt_mm.errors import InputError
from bilt_mm.functional.score_columns import to_tree_order
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.labels import Labels
from bilt_mm.models.decision_rules import DecisionRule


class Decision(nn.Module):
    """Replaces ``pred_rank_score`` and ``pred_label`` by those of one rule, or of several in turn.

    ``pred_score`` stays the classifier's own, and all three keep the order of its outputs.

    Args:
        rules: The config of a rule, or a list of them.
        tree: The tree.
        outputs: What the classifier's outputs mean.
    """

    output_leaves: Tensor

    def __init__(
        self, rules: Mapping[str, Any] | Sequence[Mapping[str, Any]], tree: Hierarchy | None, outputs: Labels
    ) -> None:
        super().__init__()
        if tree is None:
            raise InputError("decision_rule needs a tree: give the evaluator one, with hierarchy=.")
        self.num_leaves = tree.num_classes
        self.register_buffer("output_leaves", torch.tensor(outputs.leaves_in(tree)), persistent=False)
        configs: Any = rules if isinstance(rules, list | tuple) else [rules]
        self.rules: Any = nn.ModuleList(_build(rule, tree) for rule in configs)
        if not all(rule.gives_probabilities for rule in self.rules[:-1]):
            raise InputError(
                "A rule whose scores are no probabilities, such as CRMRule, must come last in decision_rule."
            )
        self.needs_images = any(rule.needs_images for rule in self.rules)
        self.eval()

    def scores(self, probabilities: Tensor, images: Tensor) -> Tensor:
        """(B, outputs) → (B, outputs). An output that is no leaf gets −inf."""
        scores = to_tree_order(probabilities, self.output_leaves, self.num_leaves).clamp_min(0)
        for rule in self.rules:
            scores = rule(scores, images)
        by_output = scores.index_select(1, self.output_leaves.clamp_min(0)).masked_fill(
            self.output_leaves < 0, -torch.inf
        )
        return nn.functional.pad(by_output, (0, probabilities.shape[1] - by_output.shape[1]), value=-torch.inf)

    def attach(self, classifier: nn.Module) -> Decision:
        """Decide after each prediction of ``classifier``, before a fall-back starts from that leaf."""
        for rule in self.rules:
            rule.check(classifier)
        self._handle = classifier.register_forward_hook(self._after_classifier, prepend=True, with_kwargs=True)
        return self

    def detach(self) -> None:
        """Leave the classifier to its own decisions again."""
        self._handle.remove()

    def _after_classifier(self, classifier: nn.Module, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        if not (isinstance(output, list) and output and isinstance(output[0], DataSample)):
            return
        probabilities = torch.stack([sample.pred_score for sample in output]).float()
        scores = self.to(probabilities.device).scores(probabilities, args[0] if args else kwargs["inputs"])
        for sample, row, label in zip(output, scores, scores.argmax(dim=1, keepdim=True), strict=True):
            sample.set_pred_label(label).set_field(row, "pred_rank_score")

    def __str__(self) -> str:
        return ", then ".join(type(rule).__name__ for rule in self.rules)


def _build(config: Mapping[str, Any], tree: Hierarchy) -> DecisionRule:
    kind = config.get("type") if isinstance(config, Mapping) else None
    rule = MODELS.get(kind) if isinstance(kind, str) else kind
    if not (isinstance(rule, type) and issubclass(rule, DecisionRule)):
        known = ", ".join(sorted(kind.__name__ for kind in DecisionRule.__subclasses__()))
        raise InputError(f"decision_rule is dict(type=...) with one of {known}, not {config!r}.")
    try:
        return MODELS.build({**config, "hierarchy": tree})
    except TypeError as error:
        raise InputError(f"The options of decision_rule do not fit: {error}") from error
