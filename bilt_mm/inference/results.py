"""From predicted samples to plain results, in the terms of the tree."""

from collections.abc import Sequence
from typing import Any

from mmpretrain.structures import DataSample

from bilt_mm.calibration.answering import decide, outputs_of
from bilt_mm.errors import CheckpointError
from bilt_mm.inference.trained import TrainedModel

Result = dict[str, Any]
"""What is said of one image. docs/predict.md lists the keys."""


class ResultMaker:
    """Makes a result of each sample that a model has predicted."""

    def __init__(self, trained: TrainedModel) -> None:
        self._trained = trained

    def __call__(self, samples: Sequence[DataSample]) -> list[Result]:
        tree = self._trained.tree
        logits, leaves = decide(*outputs_of(samples), self._trained.output_leaves, tree.num_classes)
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
            }
            for sample, leaf, scores in zip(samples, leaves.tolist(), probabilities.numpy(), strict=True)
        ]

    def _levels(self, nodes: list[int], confidences: list[float]) -> list[dict[str, Any]]:
        """A path from a leaf to the root, as one entry for each level."""
        tree = self._trained.tree
        confidence_of = dict(zip(nodes, confidences, strict=True))
        return [
            {"level": level, "node": node, "name": tree.names[node], "confidence": confidence_of[node]}
            for level, node in zip(tree.level_names, tree.ancestors[nodes[0], 1:].tolist(), strict=True)
        ]
