"""Reconciling a config's ``post_processor`` with the calibration in a checkpoint, before a test."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from mmengine.model import BaseTTAModel
from mmengine.runner import Runner
from mmpretrain.registry import MODELS
from torch import nn

from bilt_mm.calibration import PostProcessor
from bilt_mm.calibration.stored import CALIBRATE_COMMAND, Calibration
from bilt_mm.engine.config_text import parse_config
from bilt_mm.engine.lookup import sections, type_name
from bilt_mm.errors import CalibrationError, CheckpointError
from bilt_mm.evaluation import FallbackMetric
from bilt_mm.hierarchy import Hierarchy, as_hierarchy
from bilt_mm.models.fallback import calibration_of

GOAL_KEYS = ("confidence", "target_accuracy", "delta")


def prepare_fallback(runner: Runner, classifier: nn.Module, stored_config: str | None = None) -> Hierarchy | None:
    """Check the calibration, apply the config's goal, and add a :class:`FallbackMetric`.

    Returns:
        The post-processor's tree, or None if the model is not calibrated.
    """
    wanted, calibration = runner.cfg.get("post_processor"), calibration_of(classifier)
    if calibration is None:
        if wanted:
            raise CalibrationError(
                f"A post-processor is asked for, but the checkpoint holds no fitted one. Run {CALIBRATE_COMMAND} "
                "and test the checkpoint it writes, or test without: --cfg-options post_processor=None."
            )
        return None

    fitted = calibration.post_processor
    stored_goal = fitted.goal
    apply_config(fitted, wanted or {})
    if fitted.goal != stored_goal:
        runner.logger.warning(
            f"This test has the goal {fitted.goal}, from the config or a flag. The checkpoint's own, which "
            f"prediction and export use, is {stored_goal}."
        )
    runner.logger.info(f"Answers fall back by {fitted}.")
    for change in changes_since(calibration, stored_config, runner.cfg, uses_tta(runner.model)):
        runner.logger.warning(change)

    metrics = runner.test_evaluator.metrics
    is_labelled = "gt_label" in getattr(runner.test_dataloader.dataset, "get_data_info", lambda _: ["gt_label"])(0)
    if is_labelled and not any(isinstance(metric, FallbackMetric) for metric in metrics):
        metrics.append(FallbackMetric())
    for metric in metrics:
        if isinstance(metric, FallbackMetric):
            metric._hierarchy = metric._hierarchy or fitted.hierarchy
            _require_same_tree(fitted, metric.hierarchy)
            metric.curve_file = metric.curve_file or os.path.join(runner.log_dir, "fallback_curve.json")
    return fitted.hierarchy


def changes_since(calibration: Calibration, stored_config: str | None, cfg: Any, tta: bool) -> Iterator[str]:
    """Warnings of how a model decides otherwise now than when it was calibrated, with the config in its checkpoint."""
    consequence = "so its goal may not be met here. Calibrate it as it is used."
    if calibration.tta != tta:
        yield f"The post-processor was fitted {'with' if calibration.tta else 'without'} TTA, {consequence}"
    # A checkpoint that is run with a config of the user's need not hold a readable one.
    with suppress(CheckpointError):
        then, now = (
            " and ".join(map(type_name, sections(config.get("decision_rule")))) or "no decision rule"
            for config in (parse_config(stored_config), cfg)
        )
        if then != now:
            yield f"The post-processor was fitted behind {then}, but is run behind {now}, {consequence}"


def apply_config(fitted: PostProcessor, wanted: Mapping[str, Any]) -> None:
    """Take over the goal of a ``post_processor`` config, and refuse one that would need fitting again."""
    if wanted.get("hierarchy") is not None:
        _require_same_tree(fitted, as_hierarchy(wanted["hierarchy"]))
    kind = wanted.get("type", type(fitted))
    differing = [key for key, value in fitted.options.items() if wanted.get(key, value) != value]
    differing += ["unseen"] * bool(wanted.get("unseen") and not fitted.unseen)
    if (MODELS.get(kind) if isinstance(kind, str) else kind) is not type(fitted) or differing:
        raise CalibrationError(
            f"The checkpoint holds a {fitted}, but the config asks for another "
            f"{', '.join(differing) or 'type'}. Run {CALIBRATE_COMMAND}."
        )
    unknown = set(wanted) - {"type", "hierarchy", "_scope_", "unseen", *GOAL_KEYS, *fitted.options}
    if unknown:
        raise CalibrationError(f"{type(fitted).__name__} has no option {', '.join(sorted(unknown))}.")
    goal = {key: wanted[key] for key in GOAL_KEYS if wanted.get(key) is not None}
    if goal:
        fitted.set_goal(**(fitted.goal | goal if set(goal) == {"delta"} else goal))


def uses_tta(model: nn.Module) -> bool:
    """Whether a Runner's model averages over views."""
    return any(isinstance(module, BaseTTAModel) for module in model.modules())


def _require_same_tree(fitted: PostProcessor, tree: Hierarchy) -> None:
    difference = tree.difference(fitted.hierarchy)
    if difference:
        raise CalibrationError(
            f"The post-processor was fitted for another tree: {difference}. Run {CALIBRATE_COMMAND}."
        )
