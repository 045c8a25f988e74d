"""The one way from a model's logits to an answer. The test loop, the report, prediction and ONNX all take it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bilt_mm.calibration.decider import Answers, Decider, shifted
from bilt_mm.calibration.softmax_climbing import SoftmaxEstimator
from bilt_mm.functional.cautions import climbing_cautions
from bilt_mm.functional.score_columns import to_tree_order
from bilt_mm.hierarchy import Hierarchy


class Decided(NamedTuple):
    """Logits (N, K) in the tree's order, and the leaf (N,) that the model decides on."""

    logits: Tensor
    leaves: Tensor


def decide(logits: Tensor, scores: Tensor | None, output_leaves: Tensor, num_leaves: int) -> Decided:
    """From a model's own columns. It ranks by ``scores`` if it has any, as BiLT and the decision rules do."""
    logits = to_tree_order(logits, output_leaves, num_leaves)
    return Decided(
        logits, (logits if scores is None else to_tree_order(scores, output_leaves, num_leaves)).argmax(dim=1)
    )


def outputs_of(samples: Sequence[Any]) -> tuple[Tensor, Tensor | None]:
    """The ``logits`` and ``scores`` of DataSamples, or of the dicts that an evaluator makes of them."""

    def stacked(field: str) -> Tensor:
        return torch.stack([sample.get(field) for sample in samples]).detach()

    return stacked("pred_logits"), stacked("pred_rank_score") if "pred_rank_score" in samples[0] else None


def softmax_sums(tree: Hierarchy) -> Decider:
    """What stands in for a post-processor: it stays on the leaf, and gives each node the softmax mass under it."""
    return Decider(SoftmaxEstimator(tree), climbing_cautions, torch.tensor(0.0))


class Answerer(NamedTuple):
    """Answers for one model.

    Attributes:
        tree: The tree.
        output_leaves: The leaf of each of the model's outputs, or −1 for none.
        fall_back: A post-processor's ``predict``, or a :class:`Decider`'s ``answers``.
        is_trusted: False if that is only :func:`softmax_sums`.
        shift: That of a post-processor that was made for one place.
    """

    tree: Hierarchy
    output_leaves: Tensor
    fall_back: Callable[[Tensor, Tensor], Answers]
    is_trusted: bool
    shift: Tensor | None = None

    def __call__(self, logits: Tensor, scores: Tensor | None) -> tuple[Decided, Answers]:
        """The leaf, the trusted node, the path and their confidences, from outputs in the model's own order."""
        decided = decide(logits, scores, self.output_leaves, self.tree.num_classes)
        return Decided(*shifted(*decided, self.shift)), self.fall_back(*decided)

    def annotate(self, samples: Sequence[Any]) -> None:
        """Write the answers into DataSamples that have ``pred_logits``. docs/calibration.md lists the fields."""
        tree, (decided, answers) = self.tree, self(*outputs_of(samples))
        columns = [column.tolist() for column in answers[:4]] + [column.cpu() for column in answers[4:6]]
        extras: dict[str, Any] = {"threshold": answers.threshold.tolist()} if self.is_trusted else {}
        extras |= {} if answers.unseen is None else {"unseen": answers.unseen.tolist()}
        extras |= {} if self.shift is None else {"place_logits": decided.logits}
        for name, values in extras.items():
            for sample, value in zip(samples, values, strict=True):
                sample.set_field(value, f"pred_{name}")
        for sample, node, confidence, nodes, confidences, *curve in zip(samples, *columns, strict=True):
            # A shallow leaf is repeated on its way up.
            steps = dict(zip(nodes, confidences, strict=True))
            fields: dict[str, Any] = dict(
                step_nodes=list(steps),
                step_names=[tree.names[step] for step in steps],
                step_confidences=list(steps.values()),
            )
            if self.is_trusted:
                fields |= dict(node=node, name=tree.names[node], path=tree.path(node), confidence=confidence)
                fields |= dict(curve_nodes=curve[0], curve_cautions=curve[1])
            sample.set_data({f"pred_{name}": value for name, value in fields.items()})
