"""A trained model as one module of tensors, from pixels to answers."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from bilt_mm.calibration.outputs import Outputs
from bilt_mm.calibration.softmax_climbing import softmax_sums
from bilt_mm.errors import InputError
from bilt_mm.functional.aigdl import Affinity
from bilt_mm.inference.trained import TrainedModel
from bilt_mm.models import LogitsTreeHead
from bilt_mm.models.heads.level_head import LevelHead

INPUT_NAME = "images"
_OUTPUT_NAMES = ("leaf", "probabilities", "path_nodes", "path_confidence")
_TRUSTED_NAMES = ("node", "confidence")


class AnswerGraph(nn.Module):
    """Maps images (N, C, H, W), as the test pipeline leaves them, to the outputs that the manual lists.

    Attributes:
        output_names: The names of the outputs, in their order.
    """

    def __init__(self, trained: TrainedModel) -> None:
        super().__init__()
        self.classifier = trained.classifier
        post = trained.post_processor
        self.decider: Any = post.as_module() if post else softmax_sums(trained.tree)
        self._tree, self._output_leaves = trained.tree, trained.reader.output_leaves
        self.output_names = [*_OUTPUT_NAMES, *(_TRUSTED_NAMES if post else ())]
        if post and post.unseen:
            self.output_names.append("unseen")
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
        scores = None
        if self._decision is not None:
            scores = self._decision.scores(outputs.softmax(dim=1), inputs)
        elif self._affinity is not None:
            scores = self._affinity.scores(outputs.softmax(dim=1))
        elif isinstance(head := getattr(self.classifier, "head", None), LevelHead):
            scores = head.rank(outputs)[1]
        ordered = Outputs.from_columns(self._tree, self._output_leaves, outputs, scores)
        logits, leaf = ordered.logits, ordered.leaves
        answers = self.decider.answers(logits, leaf)
        named = {**answers._asdict(), "unseen": answers.unseen, "leaf": leaf, "probabilities": logits.softmax(dim=1)}
        return tuple(named[name] for name in self.output_names)


@torch.no_grad()
def _leaf_affinity(head: nn.Module | None) -> Affinity | None:
    """BiLT's D~, made once so that the graph holds it as constants. None for a flat head."""
    if not isinstance(head, LogitsTreeHead):
        return None
    relation = copy.deepcopy(head.relations[-1]).requires_grad_(False)
    return relation.affinity(head.loss_module.beta, torch.float32)  # type: ignore[operator]
