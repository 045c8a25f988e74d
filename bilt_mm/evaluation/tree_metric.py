"""What the metrics share: reading labels and scores as nodes of a tree."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.evaluator import BaseMetric
from torch import Tensor

from bilt_mm.calibration.answering import Decided, decide, outputs_of
from bilt_mm.errors import ClassMatchError, InputError
from bilt_mm.functional.score_columns import ranked_columns, to_tree_order
from bilt_mm.hierarchy import Hierarchy, HierarchySpec, as_hierarchy
from bilt_mm.hierarchy.labels import Labels
from bilt_mm.hierarchy.matching import NO_NODE

Samples = Sequence[Mapping[str, Any]]


class TreeMetric(BaseMetric):
    """A metric that matches both the data set's labels and the model's outputs to a tree by name.

    The two may differ: a validation set that lacks a class numbers the others differently. A Runner calls
    :meth:`bind` with both. Without one, the labels are those of ``dataset_meta``, and the outputs are the
    tree's leaves if the samples come from a tree head, else the data set's classes.

    Subclasses append exactly one entry per sample to ``results``, so that MMEngine can drop the samples it
    repeats to fill the ranks evenly.

    Args:
        hierarchy: The tree. By default that of the model or of the data set.
        **options: Those of MMEngine's ``BaseMetric``.

    Attributes:
        class_sizes: Each leaf's number of training images, where a Runner knows it.
    """

    class_sizes: Tensor | None = None

    def __init__(self, hierarchy: HierarchySpec | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._hierarchy = None if hierarchy is None else as_hierarchy(hierarchy)
        self._label_nodes: Tensor | None = None
        self._outputs: Labels | None = None
        self._outputs_are_certain = False
        self._output_leaves: Tensor | None = None

    @property
    def dataset_meta(self) -> dict[str, Any] | None:
        return self._dataset_meta

    @dataset_meta.setter
    def dataset_meta(self, dataset_meta: dict[str, Any]) -> None:
        self._dataset_meta = dataset_meta
        self._label_nodes = self._outputs = self._output_leaves = None

    @property
    def hierarchy(self) -> Hierarchy:
        if self._hierarchy is None:
            self._hierarchy = Labels.from_metainfo(self.dataset_meta).tree
        if self._hierarchy is None:
            raise InputError(f"{type(self).__name__} needs a tree: give it hierarchy=.")
        return self._hierarchy

    def bind(self, tree: Hierarchy | None, labels: Labels, outputs: Labels, outputs_are_certain: bool) -> None:
        """Say what labels and outputs mean.

        Args:
            tree: The tree to use if the metric has none.
            labels: Those of the data set that is evaluated.
            outputs: Those of the model.
            outputs_are_certain: False if ``outputs`` is only inferred from the evaluated data set.
        """
        self._hierarchy = self._hierarchy or tree
        self._label_nodes = torch.tensor(labels.nodes_in(self.hierarchy))
        self._outputs, self._outputs_are_certain, self._output_leaves = outputs, outputs_are_certain, None

    def true_nodes(self, samples: Samples) -> Tensor:
        """Each sample's true node, shape (B,), on the CPU."""
        if self._label_nodes is None:
            self._label_nodes = torch.tensor(Labels.from_metainfo(self.dataset_meta).nodes_in(self.hierarchy))
        if any("gt_label" not in sample or len(sample["gt_label"]) != 1 for sample in samples):
            raise InputError(f"{type(self).__name__} needs exactly one label for every image.")
        labels = torch.cat([sample["gt_label"] for sample in samples]).cpu()
        in_range = (labels >= 0) & (labels < len(self._label_nodes))
        nodes = torch.where(in_range, self._label_nodes[labels * in_range], NO_NODE)
        if (nodes == NO_NODE).any():
            label = int(labels[nodes == NO_NODE][0])
            raise ClassMatchError(f"The label {label} is no class of {type(self).__name__}'s tree.")
        return nodes

    def output_leaves(self, samples: Samples) -> Tensor:
        """The leaf of each of the model's outputs, or ``NO_NODE``."""
        if self._output_leaves is None:
            outputs = self._outputs
            if outputs is None and "pred_rank_score" in samples[0]:
                outputs = Labels(tree=self.hierarchy, nodes=range(self.hierarchy.num_classes))
            outputs = outputs or Labels.from_metainfo(self.dataset_meta).as_outputs()
            leaves = outputs.leaves_in(self.hierarchy)
            width = len(samples[0]["pred_score"])
            # A head may be wider than its training set needs; its last outputs then mean nothing.
            if width < len(leaves) or (width > len(leaves) and not self._outputs_are_certain):
                raise ClassMatchError(
                    f"The model has {width} outputs, but {len(leaves)} classes are known for them. Give the head "
                    "the data set's number of classes, or test on a data set that names all the model's classes."
                )
            self._output_leaves = torch.tensor(leaves)
        return self._output_leaves

    def leaf_scores(self, samples: Samples, field: str) -> Tensor:
        """A field of the samples in the tree's order, shape (B, K); −inf for a leaf that the model lacks."""
        scores = torch.stack([sample[field] for sample in samples]).detach()
        return to_tree_order(scores, self.output_leaves(samples), self.hierarchy.num_classes)

    def ranked_leaves(self, samples: Samples, k: int) -> Tensor:
        """The k best leaves by ``pred_rank_score``, or else ``pred_score``: shape (B, at most k), on the CPU."""
        scores = self.leaf_scores(samples, "pred_rank_score" if "pred_rank_score" in samples[0] else "pred_score")
        k = min(k, int((self.output_leaves(samples) != NO_NODE).sum()))
        return ranked_columns(scores, k).cpu()

    def decided(self, samples: Samples) -> Decided:
        """The samples' ``pred_logits`` in the tree's order, with the leaves that the model decides on."""
        return decide(*outputs_of(samples), self.output_leaves(samples), self.hierarchy.num_classes)
