"""A trained model as one module of tensors, from pixels to answers."""

import copy

import torch
from torch import Tensor, nn

from bilt_mm.errors import InputError
from bilt_mm.functional.affinity import Affinity
from bilt_mm.functional.columns import to_tree_order
from bilt_mm.functional.rings import Rings, running_posteriors
from bilt_mm.inference.trained import TrainedModel
from bilt_mm.models import LogitsTreeHead

INPUT_NAME = "images"
_OUTPUT_NAMES = ("leaf", "probabilities", "path_nodes", "path_confidence")
_TRUSTED_NAMES = ("node", "confidence")


class AnswerGraph(nn.Module):
    """Maps images (N, C, H, W), as the test pipeline leaves them, to the outputs that docs/export.md lists.

    Attributes:
        output_names: The names of the outputs, in their order.
    """

    def __init__(self, trained: TrainedModel) -> None:
        super().__init__()
        self.classifier = trained.classifier
        self.rings = Rings(trained.tree)
        self.decider = trained.calibration.post_processor.as_module() if trained.calibration else None
        self.output_names = [*_OUTPUT_NAMES, *(_TRUSTED_NAMES if self.decider else ())]
        self._output_leaves, self._num_leaves = trained.output_leaves, trained.tree.num_classes
        self._affinity = _leaf_affinity(getattr(self.classifier, "head", None))
        self._decision = trained.decision
        if self._decision is not None and self._decision.needs_images:
            raise InputError("A decision rule with a second network cannot be exported. Use HiESelfRule or CRMRule.")
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        inputs = self.classifier.data_preprocessor({"inputs": images}, False)["inputs"]
        outputs = self.classifier(inputs, mode="tensor")
        if not isinstance(outputs, Tensor):
            raise InputError("Only a model whose head gives one tensor of logits can be exported.")
        logits = scores = self._in_tree_order(outputs)
        if self._affinity is not None:
            scores = self._in_tree_order(self._affinity.scores(outputs.softmax(dim=1)))
        probabilities = logits.softmax(dim=1)
        if self._decision is not None:
            scores = self._in_tree_order(self._decision.scores(outputs.softmax(dim=1), inputs))
        leaf = scores.argmax(dim=1)
        if self.decider is None:
            sums = running_posteriors(self.rings.around(probabilities, leaf))
            return leaf, probabilities, self.rings.path_nodes[leaf], sums
        node, confidence, path_nodes, path_confidence = self.decider(logits, leaf)
        return leaf, probabilities, path_nodes, path_confidence, node, confidence

    def _in_tree_order(self, scores: Tensor) -> Tensor:
        return to_tree_order(scores, self._output_leaves, self._num_leaves)


@torch.no_grad()
def _leaf_affinity(head: nn.Module | None) -> Affinity | None:
    """BiLT's D~, made once so that the graph holds it as constants. None for a flat head."""
    if not isinstance(head, LogitsTreeHead):
        return None
    relation = copy.deepcopy(head.relations[-1]).requires_grad_(False)
    return relation.affinity(head.loss_module.beta, torch.float32)  # type: ignore[operator]
