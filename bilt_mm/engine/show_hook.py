"""Drawing test images under the names that their labels have in the tree."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.runner import Runner
from mmpretrain.engine import VisualizationHook
from mmpretrain.registry import HOOKS
from mmpretrain.structures import DataSample

from bilt_mm.engine.hierarchy_hook import HierarchyHook
from bilt_mm.functional.columns import to_tree_order


@HOOKS.register_module()
class TreeVisualizationHook(VisualizationHook):
    """MMPretrain's hook names truths and predictions from one list, so this one first turns both into nodes."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"text_cfg": dict(parse_math=False), **options})

    def before_test_epoch(self, runner: Runner) -> None:
        hook = HierarchyHook.install(runner)
        self._tree = hook.tree
        if hook.tree is not None:
            labels, outputs = hook.meanings(runner.test_dataloader.dataset)
            self._label_nodes = torch.tensor(labels.nodes_in(hook.tree))
            self._output_leaves = torch.tensor(outputs.leaves_in(hook.tree))
            self.draw_args["classes"] = hook.tree.names

    def after_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any, outputs: Sequence[DataSample]) -> None:
        super().after_test_iter(runner, batch_idx, data_batch, [self._in_tree(sample.cpu()) for sample in outputs])

    def _in_tree(self, sample: DataSample) -> DataSample:
        if self._tree is None:
            return sample
        shown = DataSample(metainfo={"img_path": sample.img_path} if "img_path" in sample else None)
        probabilities, scores = (
            to_tree_order(values[None], self._output_leaves, self._tree.num_classes)[0]
            for values in (sample.pred_score, sample.get("pred_rank_score", sample.pred_score))
        )
        shown.set_pred_score(probabilities).set_pred_label(int(scores.argmax()))
        return shown.set_gt_label(self._label_nodes[sample.gt_label]) if "gt_label" in sample else shown
