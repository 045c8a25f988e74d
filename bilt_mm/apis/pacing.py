"""Timing a few steps, to choose the precision and to fit a training into the time there is."""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from mmengine.config import Config
from mmengine.dataset import Compose, default_collate
from mmengine.device import get_device
from mmengine.optim import OptimWrapper
from mmengine.registry import DefaultScope
from mmpretrain.registry import MODELS

from bilt_mm.apis.recipes import BACKBONES, DEFAULT_BACKBONE, MOST_PASSES, Recipe, largest_size, usable_size
from bilt_mm.apis.starter import Project
from bilt_mm.engine.host.amp import has_fast_bfloat16
from bilt_mm.engine.rebuilding import for_inference
from bilt_mm.engine.tuning import Tuning
from bilt_mm.errors import InputError

_SMALL_BACKBONE = "mobilenetv3_large_100.ra_in1k"
# From the best to the cheapest: a size, and the fewest passes with which it is worth having.
_SIZES = {224: 4.0, 192: 3.0, 160: 1.5, 128: 1.2, 96: 1.0}
_FEWEST_PASSES = 0.2
_STEPS_TIMED, _WORKERS = 3, 2
# What the steps cost besides their images, in units of the time that it takes to build the model.
_BUILDS_PER_RUN, _BUILDS_PER_EPOCH, _REPORT_SECONDS = 6, 1.5, 4


class Pace(NamedTuple):
    """Seconds for a training image, for a test image, and for building the model."""

    train: float
    test: float
    build: float


def with_best_precision(project: Project, recipe: Recipe) -> Recipe:
    """A CPU that has bfloat16 is timed both ways: some networks run at twice the speed in it, and some at half."""
    if get_device() != "cpu":
        return replace(recipe, precision="float32" if recipe.backbone in BACKBONES else "mixed")
    if recipe.backbone in BACKBONES or not has_fast_bfloat16():
        return recipe
    both = (replace(recipe, precision=precision) for precision in ("float32", "mixed"))
    return min(both, key=lambda each: measure(project, each).train)


def within(project: Project, deadline: float, wanted: Recipe, backbone: str | None, size: int | None) -> Recipe:
    """The best recipe that ends by ``deadline``, on the monotonic clock. A given ``backbone`` or ``size`` stays."""
    sizes = {size: 1.0} if size else {s: least for s, least in _SIZES.items() if s <= largest_size(project.side)}
    for name in [backbone] if backbone else [DEFAULT_BACKBONE, _SMALL_BACKBONE]:
        # One timing at a middling size tells which size to time.
        probe = replace(wanted, backbone=name, image_size=usable_size(name, size or min(128, max(sizes)), bool(size)))
        probe = with_best_precision(project, probe)
        pace = measure(project, probe)
        for side, least in sizes.items():
            scale = (side / probe.image_size) ** 2
            guess = Pace(pace.train * scale, pace.test * scale, pace.build)
            if is_enough := _passes(project, guess, deadline) >= least:
                break
        if is_enough:
            break
    recipe = replace(probe, image_size=usable_size(name, side))
    pace = pace if recipe == probe else measure(project, recipe)
    if (passes := _passes(project, pace, deadline)) < _FEWEST_PASSES:
        lacking = (1 - passes) * project.size("train") * pace.train / 60
        raise InputError(f"That is too little time for these photos: give it {lacking + 0.5:.0f} minute(s) more.")
    return replace(recipe, passes=min(MOST_PASSES, round(passes, 2)))


def measure(project: Project, recipe: Recipe) -> Pace:
    """Run the recipe's own pipelines and model, with random weights, on a batch of the project's photos."""
    cfg, device = Config.fromstring(project.text(recipe), ".py"), get_device()
    members, tuning = project.splits.members["train"], Tuning.of(cfg)
    chosen = members[torch.linspace(0, len(members) - 1, cfg.train_dataloader.batch_size).long().numpy()]
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        started = time.monotonic()
        model = MODELS.build(for_inference({**cfg.model, "data_preprocessor": cfg.data_preprocessor}, project.tree))
        build = time.monotonic() - started
        pipelines = Compose(cfg.train_pipeline), Compose(cfg.test_pipeline)
    model.head.labels_are_matched = True
    tuning.lay_out(model.to(device))
    optimiser = OptimWrapper(torch.optim.AdamW(model.parameters(), fused=device in ("cpu", "cuda") or None))

    def seconds(pipeline: Compose, step: Callable[[Any], Any]) -> float:
        times = []
        for _ in range(1 + _STEPS_TIMED):
            started = time.monotonic()
            batch = default_collate([pipeline(dict(img_path=project.splits.files[at], gt_label=0)) for at in chosen])
            loaded = time.monotonic()
            with tuning.autocast(device):
                step(batch)
            loading, running = loaded - started, time.monotonic() - loaded
            # On a CPU the workers take their time from the network's cores.
            shared = max(running + loading / torch.get_num_threads(), loading / _WORKERS)
            times.append(shared if device == "cpu" else max(running, loading / _WORKERS))
        return statistics.median(times[1:]) / len(chosen)

    # Reading a result waits for an accelerator.
    train = seconds(pipelines[0], lambda batch: float(model.train_step(batch, optimiser)["loss"].detach()))
    with torch.no_grad():
        test = seconds(pipelines[1], lambda batch: int(model.eval().test_step(batch)[0].pred_label))
    return Pace(train, test, build)


def _passes(project: Project, pace: Pace, deadline: float) -> float:
    evaluated = project.size("val") + (project.size("calibration") or project.size("val")) + project.size("test")
    evaluated += project.sources.unseen_pictures
    left = deadline - time.monotonic() - evaluated * pace.test - _BUILDS_PER_RUN * pace.build - _REPORT_SECONDS
    validation = project.size("val") * pace.test / 5
    return left / (project.size("train") * pace.train + _BUILDS_PER_EPOCH * pace.build + validation)
