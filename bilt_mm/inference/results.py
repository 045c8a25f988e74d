"""From predicted samples to plain results, in the terms of the tree."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from mmpretrain.structures import DataSample
from torch import Tensor

from bilt_mm.calibration.answering import decide, outputs_of
from bilt_mm.errors import CheckpointError, InputError
from bilt_mm.hierarchy import Hierarchy

Result = dict[str, Any]
"""What is said of one image. docs/predict.md lists the keys."""


class Answering(Protocol):
    """A model, as far as its results need it."""

    tree: Hierarchy
    output_leaves: Tensor


class ResultMaker:
    """Makes a result of each sample that a model has predicted, with its ``top`` best leaves if any are wanted."""

    def __init__(self, trained: Answering, top: int = 0) -> None:
        if top < 0:
            raise InputError(f"The number of best leaves must be 1 or more, not {top}.")
        self._trained, self._top = trained, top

    def __call__(self, samples: Sequence[DataSample]) -> list[Result]:
        tree = self._trained.tree
        logits, leaves = decide(*outputs_of(samples), self._trained.output_leaves, tree.num_classes)
        if "pred_place_logits" in samples[0]:
            logits = torch.stack([sample.pred_place_logits for sample in samples])
            leaves = logits.argmax(dim=1)
        probabilities = logits.softmax(dim=1).cpu()
        if probabilities.isnan().any():
            raise CheckpointError("The model's scores are NaN. Its training has probably diverged.")
        return [
            {
                "img_path": sample.get("img_path"),
                "pred_label": leaf,
                "pred_class": tree.names[leaf],
                "pred_class_path": list(tree.path(leaf)),
                "pred_score": float(scores[leaf]),
                "pred_scores": scores,
                "pred_node": sample.get("pred_node"),
                "pred_name": sample.get("pred_name"),
                "pred_path": list(sample.pred_path) if "pred_path" in sample else None,
                "pred_confidence": sample.get("pred_confidence"),
                "pred_levels": self._levels(sample.pred_step_nodes, sample.pred_step_confidences),
                "pred_threshold": sample.get("pred_threshold"),
                **({"pred_unseen": sample.pred_unseen} if "pred_unseen" in sample else {}),
                **({"pred_top": self._best(leaf, scores)} if self._top else {}),
            }
            for sample, leaf, scores in zip(samples, leaves.tolist(), probabilities.numpy(), strict=True)
        ]

    def _best(self, leaf: int, scores: np.ndarray) -> list[dict[str, Any]]:
        """The best leaf, and then the likeliest of the others that are possible."""
        others = (int(other) for other in np.argsort(-scores, kind="stable")[: self._top] if scores[other] > 0)
        best = list(dict.fromkeys([leaf, *others]))[: self._top]
        return [
            {"label": label, "name": self._trained.tree.names[label], "score": float(scores[label])} for label in best
        ]

    def _levels(self, nodes: list[int], confidences: list[float]) -> list[dict[str, Any]]:
        """A path from a leaf to the root, as one entry for each level."""
        tree = self._trained.tree
        confidence_of = dict(zip(nodes, confidences, strict=True))
        return [
            {"level": level, "node": node, "name": tree.names[node], "confidence": confidence_of[node]}
            for level, node in zip(tree.level_names, tree.ancestors[nodes[0], 1:].tolist(), strict=True)
        ]
