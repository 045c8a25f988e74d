"""Counting each class's training images, for the head and for the recall of rare classes."""

from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor

from bilt_mm.engine.hierarchy_hook import HierarchyHook
from bilt_mm.engine.stored import stored_outputs, stored_record
from bilt_mm.errors import ClassMatchError
from bilt_mm.evaluation.tree_metric import TreeMetric
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.labels import Labels
from bilt_mm.models.heads.level_head import LevelHead
from bilt_mm.stored_state import versioned

_SIZES_KEY = "bilt_mm_class_sizes"


class ClassSizesHook(Hook):
    """Keeps the counts in the checkpoint, by the leaves of the tree that it was trained with."""

    # After HierarchyHook, which matches the labels and gives the metrics their tree.
    priority = "LOW"

    def __init__(self) -> None:
        self.tree: Hierarchy | None = None
        self.sizes: Tensor | None = None

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        record = stored_record(checkpoint, _SIZES_KEY, "class sizes")
        self.tree, self.sizes = stored_outputs(checkpoint).tree, record["sizes"].cpu() if record else None

    def before_train(self, runner: Runner) -> None:
        hook, dataset = HierarchyHook.install(runner), runner.train_dataloader.dataset
        head = hook.tree_head if isinstance(hook.tree_head, LevelHead) else None
        self.tree, self.sizes = hook.tree, None if hook.tree is None else _counted(dataset, hook.tree)
        if head is not None and self.sizes is not None:
            head.set_class_sizes(self.sizes)
        elif head is not None and head.balance:
            raise ClassMatchError("balance needs the label of each training image, which this data set does not tell.")

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if self.sizes is not None:
            checkpoint["meta"][_SIZES_KEY] = versioned("class sizes", sizes=self.sizes)

    def before_val(self, runner: Runner) -> None:
        self._tell(runner.val_loop)

    def before_test(self, runner: Runner) -> None:
        self._tell(runner.test_loop)

    def _tell(self, loop: Any) -> None:
        for metric in loop.evaluator.metrics:
            if isinstance(metric, TreeMetric):
                metric.class_sizes = self.sizes if metric._hierarchy == self.tree else None


def _counted(dataset: Any, tree: Hierarchy) -> Tensor | None:
    if not hasattr(dataset, "get_data_info") or "gt_label" not in dataset.get_data_info(0):
        return None
    nodes = Labels.of_dataset(dataset).nodes_in(tree)
    labels = (int(dataset.get_data_info(index)["gt_label"]) for index in range(len(dataset)))
    known = torch.tensor([nodes[label] for label in labels if 0 <= label < len(nodes) and nodes[label] >= 0])
    return known.long().bincount(minlength=tree.num_classes)[: tree.num_classes]
