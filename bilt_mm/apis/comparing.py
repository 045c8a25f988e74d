"""Every fall-back method on one model."""

import os
from typing import Any

import numpy as np
from mmengine.config import Config

from bilt_mm.apis.calibrating import logits_runner
from bilt_mm.calibration.comparison import comparison_table
from bilt_mm.engine.checkpoints import Checkpoint
from bilt_mm.evaluation.tree_metric import Samples, TreeMetric
from bilt_mm.files import atomic_path, require_new


def compare_fallbacks(
    cfg: Config, checkpoint: str | os.PathLike[str], save_logits: str | None = None, amp: bool = False
) -> str:
    """Fit each method on the validation set, and return their test scores as a Markdown table.

    ``save_logits`` is a new ``.npz`` file for both sets' logits, labels and decisions, and the names of the classes.
    """
    if save_logits:
        require_new(save_logits)
    stored = Checkpoint.read(checkpoint)
    arrays: dict[str, Any] = {}
    for split, name in (("val", "calib"), ("test", "test")):
        runner = logits_runner(cfg, stored, split, amp=amp)
        collector = _Collector((cfg.get("post_processor") or {}).get("hierarchy"))
        runner.test_evaluator.metrics.append(collector)
        runner.test()
        arrays |= {f"{name}_{part}": values for part, values in collector.arrays.items()}
    tree = collector.hierarchy
    if save_logits:
        with atomic_path(save_logits) as path, path.open("wb") as file:
            np.savez(file, classes=tree.classes, **arrays)
    return comparison_table(tree, **arrays)


class _Collector(TreeMetric):
    default_prefix = "logits"

    def process(self, data_batch: Any, data_samples: Samples) -> None:
        columns = (*self.decided(data_samples), self.true_nodes(data_samples))
        self.results.extend(zip(*(column.cpu().numpy() for column in columns), strict=True))

    def compute_metrics(self, results: list[tuple[Any, ...]]) -> dict[str, float]:
        self.arrays = dict(zip(("logits", "start", "labels"), map(np.array, zip(*results, strict=True)), strict=True))
        return {"samples": len(results)}
