"""Fit every fall-back method on a model's validation set, and print their test scores side by side."""

import argparse
from typing import Any

import numpy as np
from mmengine.config import Config

from bilt_mm.apis.calibrating import logits_runner
from bilt_mm.apis.checkpoints import find_checkpoint
from bilt_mm.cli.options import add_overlap_argument, add_runner_arguments, config_of
from bilt_mm.errors import InputError
from bilt_mm.evaluation.fallback_table import comparison_table
from bilt_mm.evaluation.tree_metric import Samples, TreeMetric
from bilt_mm.files import atomic_path, require_new
from bilt_mm.hierarchy import Hierarchy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_runner_arguments(parser)
    add_overlap_argument(parser)
    parser.add_argument("checkpoint", help="a checkpoint, or a work_dir for its best or else its last one")
    parser.add_argument("--save-logits", metavar="FILE.npz", help="also keep the logits and labels of both sets")


def run(args: argparse.Namespace) -> None:
    if args.launcher != "none":
        raise InputError("compare-fallbacks runs in one process: leave out --launcher.")
    if args.save_logits:
        require_new(args.save_logits)
    cfg, checkpoint = config_of(args), find_checkpoint(args.checkpoint)
    tree, calib_logits, calib_labels = _logits(cfg, checkpoint, "val", args.amp)
    _, test_logits, test_labels = _logits(cfg, checkpoint, "test", args.amp)
    arrays: dict[str, Any] = dict(
        calib_logits=calib_logits, calib_labels=calib_labels, test_logits=test_logits, test_labels=test_labels
    )
    if args.save_logits:
        with atomic_path(args.save_logits) as path, path.open("wb") as file:
            np.savez(file, **arrays)
    print(comparison_table(tree, **arrays))


def _logits(cfg: Config, checkpoint: str, split: str, amp: bool) -> tuple[Hierarchy, np.ndarray, np.ndarray]:
    runner = logits_runner(cfg, checkpoint, split, amp=amp)
    collector = _LogitsCollector((cfg.get("post_processor") or {}).get("hierarchy"))
    runner.test_evaluator.metrics.append(collector)
    runner.test()
    return collector.hierarchy, collector.logits, collector.labels


class _LogitsCollector(TreeMetric):
    default_prefix = "logits"

    def process(self, data_batch: Any, data_samples: Samples) -> None:
        logits = self.leaf_scores(data_samples, "pred_logits").cpu().numpy()
        self.results.extend(zip(logits, self.true_nodes(data_samples).tolist(), strict=True))

    def compute_metrics(self, results: list[tuple[np.ndarray, int]]) -> dict[str, float]:
        self.logits, self.labels = map(np.array, zip(*results, strict=True))
        return {"samples": len(results)}
