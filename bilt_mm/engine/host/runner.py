"""Adding our hook to every run that has a tree.

A head sees neither the data sets nor the checkpoints, and a user who swaps it adds no hook. Without one,
labels would be matched by position. Runs without a tree are left alone.

Two checks cannot wait for a hook: a scheduler fails first on an empty epoch, and an optimiser on the state of
another model, and neither says why.
"""

import functools
from typing import Any

from mmengine.runner import Runner

from bilt_mm.engine.hierarchy_hook import HierarchyHook
from bilt_mm.engine.lookup import tree_specs, unwrap
from bilt_mm.engine.recipe import check_batches, keep_total_batch_size
from bilt_mm.errors import CheckpointError
from bilt_mm.models.heads.tree_head import TreeHead

_register_hooks = Runner.register_hooks
_train = Runner.train
_load_checkpoint = Runner.load_checkpoint


@functools.wraps(_register_hooks)
def _register_hooks_and_ours(runner: Runner, *args: Any, **kwargs: Any) -> None:
    # The Runner has built its model by now, but no data set or evaluator yet.
    _register_hooks(runner, *args, **kwargs)
    keep_total_batch_size(runner)
    if isinstance(getattr(unwrap(runner.model), "head", None), TreeHead) or tree_specs(runner):
        HierarchyHook.install(runner)


@functools.wraps(_train)
def _check_batches_and_train(runner: Runner) -> Any:
    if HierarchyHook.of(runner) and runner._train_loop is not None:
        check_batches(runner)
    return _train(runner)


@functools.wraps(_load_checkpoint)
def _load_checkpoint_and_check(runner: Runner, *args: Any, **kwargs: Any) -> Any:
    checkpoint = _load_checkpoint(runner, *args, **kwargs)
    hook = HierarchyHook.of(runner)
    if hook and runner._resume:
        if "message_hub" not in checkpoint:
            raise CheckpointError(
                "Training cannot resume from a checkpoint of weights alone, such as a calibrated one. Resume from "
                "one that training wrote, or fine-tune from this one with load_from."
            )
        hook.require_resumable()
    return checkpoint


Runner.register_hooks = _register_hooks_and_ours
Runner.train = _check_batches_and_train
Runner.load_checkpoint = _load_checkpoint_and_check
