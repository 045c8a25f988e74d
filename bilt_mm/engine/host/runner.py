"""Taking charge of every run that has a tree, or that one of our commands starts. Other runs are left alone.

A head sees neither the data sets nor the checkpoints, and a user who swaps it adds no hook. Without one,
labels would be matched by position.
"""

from collections.abc import Callable, Mapping
from typing import Any

from mmengine.runner import FlexibleRunner, Runner

from bilt_mm.engine.checkpoint_hook import with_safe_checkpoints
from bilt_mm.engine.class_sizes import ClassSizesHook
from bilt_mm.engine.divergence import DivergenceHook
from bilt_mm.engine.hierarchy_hook import HierarchyHook
from bilt_mm.engine.host.patching import Stock, patch
from bilt_mm.engine.image_record import ImageRecordHook
from bilt_mm.engine.left_out import LeftOutHook
from bilt_mm.engine.lookup import sections, tree_specs, unwrap
from bilt_mm.engine.progress import ProgressHook
from bilt_mm.engine.ranks import RanksHook
from bilt_mm.engine.recipe import check_batches, keep_total_batch_size
from bilt_mm.engine.resuming import ResumeHook
from bilt_mm.engine.scope import is_ours, ours
from bilt_mm.engine.terminal import current_bars
from bilt_mm.engine.tuning import Tuning, tune
from bilt_mm.engine.work_dir import dump_config, latest_checkpoint, locked
from bilt_mm.engine.wrapping import safeguard_loaders
from bilt_mm.models.heads.tree_head import TreeHead


def _register_hooks(stock: Stock, runner: Any, default_hooks: Any = None, custom_hooks: Any = None) -> None:
    # No data set or evaluator has been built yet.
    has_tree_head = isinstance(getattr(unwrap(runner.model), "head", None), TreeHead)
    if not (
        is_ours() or has_tree_head or tree_specs(runner) or any("hierarchy" in part for part in sections(runner.model))
    ):
        stock(runner, default_hooks, custom_hooks)
        return
    if isinstance(runner.model, Mapping):
        # FlexibleRunner would build it only after the data sets, which need its tree.
        runner.model = Tuning.of(runner.cfg).lay_out(runner.strategy.build_model(runner.model))
    stock(runner, with_safe_checkpoints(default_hooks), custom_hooks)
    keep_total_batch_size(runner)
    tune(runner)
    HierarchyHook.install(runner)
    safeguard_loaders(runner)
    for hook in (ImageRecordHook(), ClassSizesHook(), LeftOutHook(), DivergenceHook(), ResumeHook()):
        runner.register_hook(hook)
    if current_bars() and runner.rank == 0:
        runner.register_hook(
            ProgressHook("Calibrating" if runner.cfg.get("evaluated_as") == "calibration" else "Testing")
        )
    if runner.world_size > 1:
        runner.register_hook(RanksHook())


def _build_model(stock: Stock, runner: Runner, model: Any) -> Any:
    # Before DDP notes the strides of the weights, and so before it is known whether the run has a tree.
    wanted = runner.cfg.get("tuning")
    return Tuning(channels_last=isinstance(wanted, Mapping) and bool(wanted.get("channels_last"))).lay_out(
        stock(runner, model)
    )


def _if_ours(step: Callable[..., Any]) -> Callable[..., Any]:
    def either(stock: Stock, runner: Any, *args: Any, **options: Any) -> Any:
        if HierarchyHook.of(runner) is None:
            return stock(runner, *args, **options)
        with ours(vars(runner).get("checkpoints_read")):
            return step(stock, runner, *args, **options)

    return either


def _train(stock: Stock, runner: Any) -> Any:
    with locked(runner.work_dir):
        if isinstance(runner._resume, str):
            runner._resume, runner._load_from = True, runner._resume
        if runner._resume and runner._load_from is None:
            runner._load_from = latest_checkpoint(runner.work_dir)
            if runner._load_from is None:
                runner.logger.warning(f"There is nothing to resume in {runner.work_dir}, so training starts afresh.")
                runner._resume = False
        if runner._train_loop is not None:
            # This cannot wait for a hook: a scheduler fails first on an empty epoch, and does not say why.
            check_batches(runner)
        dump_config(runner, replace=True)
        return _run(stock, runner)


def _build_strategy(stock: Stock, *args: Any, env_cfg: Any = None, **options: Any) -> Any:
    # FlexibleRunner fails on a config without env_cfg.
    return stock(*args, env_cfg=env_cfg or dict(dist_cfg=dict(backend="nccl")), **options)


def _run(stock: Stock, runner: Any) -> Any:
    try:
        return stock(runner)
    finally:
        # Left to the garbage collector, each lasting worker takes five seconds to stop.
        for loop in (runner._train_loop, runner._val_loop, runner._test_loop):
            if (iterator := getattr(getattr(loop, "dataloader", None), "_iterator", None)) is not None:
                iterator._shutdown_workers()
                loop.dataloader._iterator = None


def _as_it_is(stock: Stock, *args: Any, **options: Any) -> Any:
    return stock(*args, **options)


patch(Runner, "build_model", _build_model)
patch(FlexibleRunner, "build_strategy", _build_strategy)
for _kind in (Runner, FlexibleRunner):
    patch(_kind, "register_hooks", _register_hooks)
    patch(_kind, "train", _if_ours(_train))
    patch(_kind, "dump_config", _if_ours(lambda stock, runner: dump_config(runner)))
    for _name in ("val", "test"):
        patch(_kind, _name, _if_ours(_run))
    for _name in ("load_checkpoint", "resume", "save_checkpoint"):
        patch(_kind, _name, _if_ours(_as_it_is))
