"""Rebuilding a classifier from a checkpoint."""

import os
from collections.abc import Mapping
from typing import Any

from mmengine.config import ConfigDict
from mmengine.registry import DefaultScope
from mmengine.runner.checkpoint import load_state_dict
from mmpretrain.models import BaseClassifier
from mmpretrain.registry import MODELS

from bilt_mm.engine.checkpoints import Checkpoint
from bilt_mm.engine.config_text import NAME_A_CONFIG
from bilt_mm.engine.load_record import LoadRecord
from bilt_mm.engine.vetting import vet
from bilt_mm.errors import CheckpointError, InputError
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.models.decision_rules import DecisionRule

# Starting weights would be downloaded, and batch augmentation is for training.
_TRAINING_KEYS = ("init_cfg", "pretrained", "checkpoint_path", "train_cfg", "batch_augments")


def rebuilt_classifier(checkpoint: Checkpoint, cfg: Any, tree: Hierarchy | None, trusted: bool) -> BaseClassifier:
    """The model of ``cfg`` with the checkpoint's weights, in evaluation mode. Unless ``trusted``, ``cfg`` is vetted."""
    if not isinstance(cfg.get("model"), Mapping):
        raise CheckpointError(f"The model's config lacks the model. {NAME_A_CONFIG}")
    model = for_inference({"data_preprocessor": cfg.get("data_preprocessor"), **cfg["model"]}, tree)
    if not trusted:
        vet(model, MODELS)
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        try:
            classifier = MODELS.build(ConfigDict(model))
        except (TypeError, KeyError, AssertionError, ImportError) as error:
            raise InputError(f"The model cannot be built from its config: {error}") from error
    if not isinstance(classifier, BaseClassifier):
        raise InputError(f"The model is a {type(classifier).__name__}, not one of MMPretrain's classifiers.")
    record = LoadRecord(classifier)
    load_state_dict(classifier, checkpoint.content["state_dict"], logger="current")
    if problem := record.problem(classifier):
        raise CheckpointError(f"The checkpoint does not fit the model: {problem}. {NAME_A_CONFIG}")
    return classifier.eval()


def for_inference(config: Any, tree: Hierarchy | None) -> Any:
    """A copy of a part of a config, with ``tree`` for every tree and without what only training needs."""
    if isinstance(config, Mapping):
        return {
            key: tree if key == "hierarchy" else for_inference(value, tree)
            for key, value in config.items()
            if key not in _TRAINING_KEYS
        }
    if isinstance(config, list | tuple):
        return type(config)(for_inference(item, tree) for item in config)
    return config


def _second_network(path: str | os.PathLike[str]) -> BaseClassifier:
    checkpoint = Checkpoint.read(path, local=True)
    return rebuilt_classifier(checkpoint, checkpoint.config, checkpoint.outputs.tree, trusted=False)


DecisionRule.network_of = staticmethod(_second_network)
