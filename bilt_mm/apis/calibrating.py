"""Fitting a post-processor behind a trained classifier."""

import copy
import os
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmpretrain.registry import DATASETS, MODELS

from bilt_mm.apis.running import build_test_runner
from bilt_mm.calibration import PostProcessor
from bilt_mm.calibration.costs import cost_table
from bilt_mm.calibration.inputs import require_unseen_classes
from bilt_mm.calibration.stored import CALIBRATION_KEY, Calibration
from bilt_mm.datasets.overlap import shared_images, survey_of
from bilt_mm.engine import HierarchyHook
from bilt_mm.engine.checkpoints import Checkpoint, adopt_stored_tree
from bilt_mm.engine.image_record import IMAGES_KEY, TOLERATED_OVERLAP, image_record, recorded_images
from bilt_mm.engine.lookup import sections
from bilt_mm.engine.ranks import others_waiting
from bilt_mm.engine.stored import META_KEY, outputs_record
from bilt_mm.engine.terminal import say, show
from bilt_mm.engine.unseen import UNSEEN_KEY
from bilt_mm.engine.wrapping import is_wrapper, wrappers_in
from bilt_mm.errors import CalibrationError
from bilt_mm.evaluation.calibration_collector import CalibrationCollector
from bilt_mm.files import require_new, save_tensors
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.models.fallback import Fallback

DEFAULT_TYPE = "GeneralizedLogitPostProcessor"
DEFAULT_TARGET_ACCURACY = 0.95


def calibrate(
    cfg: Config,
    checkpoint: str | os.PathLike[str] | Checkpoint,
    out: str | os.PathLike[str] | None = None,
    tta: bool = False,
    amp: bool = False,
    stored_tree: bool = False,
) -> Path:
    """Fit ``cfg.post_processor`` on the validation set, and write a checkpoint that needs nothing else.

    Args:
        cfg: The config. ``post_processor`` may be left out or be partial; a ``calibration_dataloader`` takes
            the place of ``val_dataloader``.
        checkpoint: The trained model or its work_dir, which is not changed.
        out: The new checkpoint, which must not exist. By default ``<checkpoint>_calibrated.pth``.
        tta: Average over views, as the tests will.
        amp: Use mixed precision.
        stored_tree: Use the checkpoint's tree even if the config's file is still there.

    Returns:
        The path of the new checkpoint.
    """
    stored = Checkpoint.read(checkpoint)
    source, own_tree = Path(stored.path), stored.outputs.tree
    folder = source.parent if source.is_file() else Path(cfg.work_dir)
    target = require_new(out or folder / f"{source.stem}_calibrated.pth")
    cfg = copy.deepcopy(cfg)
    notes = adopt_stored_tree(cfg, own_tree, always=stored_tree)

    runner = logits_runner(cfg, stored, "val", tta, amp)
    for note in notes:
        runner.logger.warning(note)
    hook = HierarchyHook.install(runner)
    post_processor = build_post_processor(cfg.get("post_processor") or {}, hook.tree or own_tree)
    if post_processor.unseen:
        # Before the pass over the images.
        names = {name for wrapper in wrappers_in(runner.test_dataloader.dataset) for name in wrapper.unseen_classes}
        require_unseen_classes(len(names), post_processor.unseen, post_processor.goal.get("target_accuracy"))
    collector = CalibrationCollector(post_processor, hook.classifier, tta)
    runner.test_evaluator.metrics.append(collector)
    # On every rank, since some of MMPretrain's data sets wait for the others while they are built.
    images = recorded_images(stored.content)
    _warn_of_overlap(cfg, runner, post_processor.hierarchy, ["test"] if "trained" in images else ["train", "test"])
    runner.test()

    with others_waiting():
        if collector.calibration is not None:
            images["calibrated"] = survey_of(runner.test_dataloader.dataset).ids
            save_tensors(_calibrated(stored.content, collector.calibration, cfg, images), target)
            say(cost_table(post_processor))
            show(f"Wrote {target}.")
            runner.logger.info(f"Wrote {target}, which answers by {post_processor}.")
    return target


def logits_runner(
    cfg: Config, checkpoint: str | os.PathLike[str] | Checkpoint, split: str, tta: bool = False, amp: bool = False
) -> Runner:
    """A Runner without metrics, whose ``test()`` gives ``pred_logits`` to the samples of "val" or "test"."""
    loader = cfg.get(f"{split}_dataloader")
    if split == "val":
        loader = cfg.get("calibration_dataloader") or loader
    if not loader:
        raise CalibrationError(
            f"The config has no {split}_dataloader. Calibration needs images that the model was not trained on; "
            "HeldOutSplit can hold some out."
        )
    cfg = copy.deepcopy(cfg)
    cfg[UNSEEN_KEY] = bool(cfg.get(UNSEEN_KEY) or (cfg.get("post_processor") or {}).get("unseen"))
    cfg.test_dataloader, cfg.test_cfg, cfg.post_processor = loader, cfg.get("test_cfg") or {}, None
    cfg.test_evaluator = cfg.get("test_evaluator") or []
    cfg.evaluated_as = "calibration" if split == "val" else "test"
    runner = build_test_runner(cfg, checkpoint, tta=tta, amp=amp)
    runner.register_hook(_LogitsHook())
    runner._test_evaluator = []
    return runner


class _LogitsHook(Hook):
    """Sets aside any calibration that the checkpoint came with, before ``HierarchyHook`` looks for one."""

    def before_test(self, runner: Runner) -> None:
        Fallback.attach(HierarchyHook.install(runner).classifier, None)


def build_post_processor(options: dict[str, Any], tree: Hierarchy | None) -> PostProcessor:
    """The post-processor of a config, which may be partial."""
    options = {"type": DEFAULT_TYPE, "hierarchy": tree} | {k: v for k, v in options.items() if v is not None}
    if options["hierarchy"] is None:
        raise CalibrationError("Neither the config nor the checkpoint has a tree. Name one with --tree FILE.")
    if "confidence" not in options:
        options.setdefault("target_accuracy", DEFAULT_TARGET_ACCURACY)
    try:
        return MODELS.build(options)
    except (TypeError, KeyError) as error:
        raise CalibrationError(f"The config's post_processor has an unknown type or option: {error}") from error


def _warn_of_overlap(cfg: Config, runner: Runner, tree: Hierarchy, splits: list[str]) -> None:
    dataset = runner.test_dataloader.dataset
    consequences = {
        "train": "the model is too sure of those, so the goal will be missed on new images",
        "test": "a test on those will look better than new images would",
    }
    for split in splits:
        if not cfg.get(f"{split}_dataloader"):
            continue
        try:
            other = copy.deepcopy(cfg[f"{split}_dataloader"].dataset)
            # A wrapper may leave its tree to the head.
            for wrapper in filter(is_wrapper, list(sections(other))):
                wrapper.setdefault("hierarchy", tree)
            shared = shared_images(dataset, DATASETS.build(other))
        except (OSError, ValueError, RuntimeError, AssertionError) as error:
            runner.logger.info(f"The {split} set cannot be read, so it is not compared with this one: {error}")
            continue
        if shared > TOLERATED_OVERLAP * len(dataset):
            runner.logger.warning(
                f"{shared:,} of the {len(dataset):,} calibration images are also {split} data: {consequences[split]}. "
                "Calibrate on images of their own; HeldOutSplit can hold some out."
            )


def _calibrated(
    checkpoint: dict[str, Any], calibration: Calibration, cfg: Config, images: dict[str, Any]
) -> dict[str, Any]:
    """The weights with their calibration, config and tree, without what only resuming needs."""
    state_dict = copy.copy(checkpoint["state_dict"])
    state_dict[CALIBRATION_KEY] = calibration.pack()
    tree = calibration.post_processor.hierarchy
    meta = {**(checkpoint.get("meta") or {}), "cfg": cfg.pretty_text, IMAGES_KEY: image_record(images)}
    meta[META_KEY] = outputs_record(tree, calibration.output_leaves.tolist())
    return {"meta": meta, "state_dict": state_dict}
