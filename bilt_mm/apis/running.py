"""Building Runners the way MMPretrain's tools do."""

import copy
import itertools
import os
from pathlib import Path

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.runner import Runner
from mmpretrain.registry import RUNNERS

from bilt_mm.engine.checkpoints import Checkpoint, adopt_stored_tree
from bilt_mm.engine.configs import pipeline_of
from bilt_mm.engine.host.amp import adapt_amp_to_cpu
from bilt_mm.engine.lookup import sections
from bilt_mm.engine.scope import ours
from bilt_mm.engine.unseen import UnseenNamesHook, admit_unseen
from bilt_mm.errors import InputError

_RUNNER_NUMBERS = itertools.count()


def build_runner(cfg: Config) -> Runner:
    """A Runner for ``cfg``, with the data loader defaults of MMPretrain's tools."""
    cfg = copy.deepcopy(cfg)
    cfg.default_scope = cfg.get("default_scope") or "mmpretrain"
    if number := next(_RUNNER_NUMBERS):
        # Runners of one name that start in the same second would share their log and their best score.
        cfg.experiment_name = f"{cfg.get('experiment_name') or Path(cfg.filename or 'run').stem}_{number}"
    for split in ("train", "val", "test"):
        loader = cfg.get(f"{split}_dataloader")
        if loader:
            loader.setdefault("collate_fn", dict(type="default_collate"))
            loader.setdefault("pin_memory", get_device() == "cuda")
            # PyTorch refuses persistent workers where there are no workers.
            loader.persistent_workers = loader.get("persistent_workers", True) and loader.get("num_workers", 0) > 0
    if get_device() == "cpu":
        adapt_amp_to_cpu(cfg)
    with ours():
        return RUNNERS.build(cfg) if "runner_type" in cfg else Runner.from_cfg(cfg)


def build_test_runner(
    cfg: Config,
    checkpoint: str | os.PathLike[str] | Checkpoint,
    tta: bool = False,
    amp: bool = False,
    stored_tree: bool = False,
) -> Runner:
    """A Runner whose ``test()`` evaluates ``checkpoint``.

    Args:
        cfg: The config. A tree file that is gone is replaced by the checkpoint's tree.
        checkpoint: The checkpoint, or a work_dir.
        tta: Average over the views of ``cfg.tta_pipeline``, or else over a horizontal flip.
        amp: Use mixed precision.
        stored_tree: Use the checkpoint's tree even if the config's file is still there.
    """
    if not cfg.get("test_dataloader"):
        raise InputError("The config has no test_dataloader.")
    cfg = copy.deepcopy(cfg)
    stored = Checkpoint.read(checkpoint)
    cfg.load_from, cfg.resume = stored.path, False
    notes = adopt_stored_tree(cfg, stored.outputs.tree, always=stored_tree)
    is_admitting = admit_unseen(cfg, stored)
    if amp:
        cfg.test_cfg.fp16 = True
    if tta:
        _use_tta(cfg)
    runner = build_runner(cfg)
    runner.checkpoints_read = {stored.path: stored.content}
    for note in notes:
        runner.logger.warning(note)
    if is_admitting:
        runner.register_hook(UnseenNamesHook())
    return runner


def use_mixed_precision(cfg: Config) -> None:
    """Train in mixed precision."""
    cfg.optim_wrapper.type = "AmpOptimWrapper"
    cfg.optim_wrapper.setdefault("loss_scale", "dynamic")


def _use_tta(cfg: Config) -> None:
    pipeline = cfg.get("tta_pipeline")
    if pipeline is None:
        *steps, pack = pipeline_of(cfg.test_dataloader.dataset)
        flips = [dict(type="RandomFlip", prob=1.0), dict(type="RandomFlip", prob=0.0)]
        pipeline = [*steps, dict(type="TestTimeAug", transforms=[flips, [pack]])]
    for section in list(sections(cfg.test_dataloader.dataset)):
        if section.get("pipeline"):
            section["pipeline"] = pipeline
    cfg.model = {**cfg.get("tta_model", {"type": "mmpretrain.AverageClsScoreTTA"}), "module": cfg.model}
