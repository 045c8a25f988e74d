"""Rebuilding a classifier, its tree and its preprocessing from a checkpoint."""

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from mmengine.registry import DefaultScope
from mmpretrain.models import BaseClassifier
from mmpretrain.registry import MODELS, TRANSFORMS
from torch import Tensor

from bilt_mm.calibration.answering import Answerer, softmax_sums
from bilt_mm.calibration.stored import CALIBRATE_COMMAND, LOGITS_KEY, Calibration
from bilt_mm.engine.checkpoints import Checkpoint, tree_change
from bilt_mm.engine.config_text import NAME_A_CONFIG, is_plain
from bilt_mm.engine.configs import load_config, pipeline_of
from bilt_mm.engine.fallback_setup import apply_config, changes_since
from bilt_mm.engine.lookup import sections
from bilt_mm.engine.rebuilding import for_inference, rebuilt_classifier
from bilt_mm.engine.tuning import Tuning
from bilt_mm.engine.vetting import vet
from bilt_mm.errors import CalibrationError, CheckpointError, InputError
from bilt_mm.hierarchy import Hierarchy, as_hierarchy
from bilt_mm.hierarchy.labels import Labels
from bilt_mm.hierarchy.spec import spec_file
from bilt_mm.inference.console import warn
from bilt_mm.inference.preprocessing import Preprocessing
from bilt_mm.models.decision import Decision
from bilt_mm.models.fallback import Fallback, calibration_of

NOT_CALIBRATED = (
    "The model is not calibrated, so there is no trusted label, and the confidences are plain sums of its "
    f"softmax. {CALIBRATE_COMMAND} writes a checkpoint that has both."
)
# In the order in which a run takes its tree from them.
_TREE_PARTS = (
    *("model", "post_processor", "test_evaluator", "val_evaluator"),
    *("train_dataloader", "val_dataloader", "test_dataloader"),
)


@dataclass
class TrainedModel:
    """A classifier in evaluation mode on the CPU, with all that it takes to use it.

    Attributes:
        classifier: Its predictions carry ``pred_logits`` and, if it is calibrated, the trusted answer.
        preprocessing: Makes its inputs.
        tree: The tree that answers are given in.
        output_leaves: The leaf of each of its outputs, or −1 for none.
        calibration: Its calibration, if any.
        decision: The rules by which it ranks, if its config has a ``decision_rule``.
        tuning: How it ran when it was tested.
    """

    classifier: BaseClassifier
    preprocessing: Preprocessing
    tree: Hierarchy
    output_leaves: Tensor
    calibration: Calibration | None
    decision: Decision | None
    tuning: Tuning = field(default_factory=Tuning)


def load_trained(
    checkpoint: str | os.PathLike[str] | Checkpoint,
    config: str | os.PathLike[str] | None = None,
    **goal: float | None,
) -> TrainedModel:
    """The model in a checkpoint. Arguments as for :class:`HierarchicalInferencer`."""
    stored, trusted = Checkpoint.read(checkpoint, local=True), config is not None
    if LOGITS_KEY in stored.content["state_dict"]:
        raise CheckpointError(f"{stored.path} was made for saved logits, and holds no network that could see pictures.")
    outputs = stored.outputs
    cfg: Any = stored.config if config is None else load_config(config)
    specs = [s["hierarchy"] for s in sections([cfg.get(part) for part in _TREE_PARTS]) if s.get("hierarchy")]
    if outputs.tree is None and trusted and specs:
        tree = as_hierarchy(specs[0])
        outputs = Labels(outputs.names, tree=tree, nodes=outputs.leaves_in(tree))
    elif outputs.tree is not None and specs:
        _report_change(specs[0], outputs.tree)
    if outputs.tree is None:
        raise CheckpointError(
            f"{stored.path} holds no tree. `bilt-mm calibrate CONFIG CHECKPOINT --tree FILE` adds one."
        )

    classifier = rebuilt_classifier(stored, cfg, outputs.tree, trusted)
    preprocessing = _preprocessing(cfg, outputs.tree, trusted)
    calibration = calibration_of(classifier)
    fallback = Fallback.attach(classifier, calibration)
    fallback.verify(classifier)
    _apply_goal(calibration, {key: value for key, value in goal.items() if value is not None})
    decision = None
    if cfg.get("decision_rule"):
        rules = cfg["decision_rule"] if trusted else _vetted_rules(copy.deepcopy(cfg["decision_rule"]))
        decision = Decision(rules, outputs.tree, outputs).attach(classifier)
    if calibration is not None:
        for change in changes_since(calibration, (stored.content.get("meta") or {}).get("cfg"), cfg, tta=False):
            warn(change)
    if fallback.answerer is None:
        sums = softmax_sums(outputs.tree)
        leaves = torch.tensor(list(outputs.nodes))
        fallback.answerer = Answerer(
            outputs.tree, leaves, lambda *inputs: sums.to(inputs[0].device).answers(*inputs), False
        )
    return TrainedModel(classifier, preprocessing, *fallback.answerer[:2], calibration, decision, Tuning.of(cfg))


def _preprocessing(cfg: Any, tree: Hierarchy, trusted: bool) -> Preprocessing:
    loader = cfg.get("test_dataloader") or cfg.get("val_dataloader")
    if not (isinstance(loader, Mapping) and "dataset" in loader):
        raise CheckpointError(f"The model's config lacks a test or val data set. {NAME_A_CONFIG}")
    pipeline = for_inference(pipeline_of(loader["dataset"]), tree)
    if not trusted:
        vet(pipeline, TRANSFORMS)
    normalisation = cfg["model"].get("data_preprocessor", cfg.get("data_preprocessor"))
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        try:
            return Preprocessing(pipeline, loader["dataset"], normalisation or {})
        except (TypeError, KeyError, AssertionError, AttributeError, ImportError) as error:
            raise InputError(f"The model cannot be built from its config: {error}") from error


def _vetted_rules(rules: Any) -> Any:
    vet(rules, MODELS)
    if any("checkpoint" in rule for rule in sections(rules)):
        raise CheckpointError(f"The model's decision rule reads a second checkpoint. {NAME_A_CONFIG}")
    return rules


def _apply_goal(calibration: Calibration | None, goal: dict[str, float]) -> None:
    if calibration is not None:
        apply_config(calibration.post_processor, goal)
    elif goal:
        raise CalibrationError(
            f"{' and '.join(goal)} can only be set for a calibrated model. Run {CALIBRATE_COMMAND}, and use "
            "the checkpoint it writes."
        )


def _report_change(spec: Any, stored: Hierarchy) -> None:
    file = spec_file(spec) if is_plain(spec) else None
    if file is not None and os.path.exists(file) and (change := tree_change(spec, stored)):
        warn(change)
