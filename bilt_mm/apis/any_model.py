"""Calibrating and testing the saved logits of anyone's model, with no config or checkpoint."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from bilt_mm.apis.calibrating import build_post_processor
from bilt_mm.calibration.comparison import comparison_table
from bilt_mm.calibration.costs import cost_table
from bilt_mm.calibration.saved_logits import SavedLogits
from bilt_mm.calibration.seen import class_numbers
from bilt_mm.engine.fallback_setup import apply_config
from bilt_mm.errors import InputError
from bilt_mm.evaluation import FallbackMetric, LCAMetric
from bilt_mm.evaluation.tree_metric import TreeMetric
from bilt_mm.files import require_new
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.labels import Labels
from bilt_mm.inference.any_model import LogitsModel
from bilt_mm.report.metric import SavedLogitsReport

PathLike = str | os.PathLike[str]


def calibrate_logits(taxonomy: Hierarchy, saved: SavedLogits, out: PathLike, options: Mapping[str, Any]) -> str:
    """Fit the post-processor that ``options`` describe, write it to a new file, and say what its goal costs."""
    require_new(out)
    tree = saved.tree_of(taxonomy)
    post = build_post_processor(dict(options), tree)
    logits, start = saved.decided(tree)
    truths, outside = saved.truths(tree, taxonomy, with_unseen=bool(post.unseen))
    post.fit_summaries(post.observe(logits, truths, start, class_numbers(outside)))
    LogitsModel.of(post, taxonomy, saved.classes).save(out)
    return cost_table(post)


def evaluate_logits(
    model: LogitsModel,
    saved: SavedLogits,
    goal: Mapping[str, float],
    report: PathLike | None = None,
    with_unseen: bool = False,
) -> dict[str, Any]:
    """The metrics of a test, and its report if a folder is given."""
    tree, post = model.tree, model.calibration.post_processor
    apply_config(post, goal)
    truths, outside = saved.truths(tree, model.taxonomy, with_unseen or bool(post.unseen))
    if post.seen is not None and torch.equal(post.seen.values.amax(dim=1), saved.logits.amax(dim=1)):
        warnings.warn(f"{saved.path} calibrated this model, which looks better on it than it is.", stacklevel=2)
    metrics: list[TreeMetric] = [LCAMetric(tree, topk=(1, 5)), FallbackMetric(tree)]
    metrics += [SavedLogitsReport(Path(report), Path(saved.path).stem, model.calibration)] if report else []
    labels = Labels(tuple(tree.classes), tree=tree, nodes=range(tree.num_nodes))
    for metric in metrics:
        metric.bind(tree, labels, labels.as_outputs(), True)
    rows = iter(zip(truths[:, None], outside, strict=True))
    for batch in model.batches(saved):
        samples = [sample.to_dict() | dict(zip(("gt_label", "gt_unseen"), next(rows), strict=True)) for sample in batch]
        for metric in metrics:
            metric.process(None, samples)
    return {name: value for metric in metrics for name, value in metric.evaluate(len(truths)).items()}


def compare_on_logits(taxonomy: Hierarchy, calibration: SavedLogits, test: SavedLogits) -> str:
    """The table of ``compare-fallbacks``."""
    tree, arrays = calibration.tree_of(taxonomy), {}
    for part, saved in (("calib", calibration), ("test", test)):
        arrays[f"{part}_logits"], arrays[f"{part}_start"] = saved.decided(tree)
        arrays[f"{part}_labels"] = saved.truths(tree, taxonomy, with_unseen=False)[0]
    if torch.equal(arrays["calib_logits"], arrays["test_logits"]):
        raise InputError(f"{test.path} needs two sets: calib_logits and calib_labels, and test_logits and test_labels.")
    return comparison_table(tree, **arrays)  # type: ignore[arg-type]
