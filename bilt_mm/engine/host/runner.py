"""Adding our hook to every run that has a tree.

A head sees neither the data sets nor the checkpoints, and a user who swaps it adds no hook. Without one,
labels would be matched by position. Runs without a tree are left alone.
"""

import functools
from typing import Any

from mmengine.runner import Runner

from bilt_mm.engine.hierarchy_hook import HierarchyHook
from bilt_mm.engine.lookup import tree_specs, unwrap
from bilt_mm.engine.recipe import keep_total_batch_size
from bilt_mm.models.heads.tree_head import TreeHead

_register_hooks = Runner.register_hooks


@functools.wraps(_register_hooks)
def _register_hooks_and_ours(runner: Runner, *args: Any, **kwargs: Any) -> None:
    # The Runner has built its model by now, but no data set or evaluator yet.
    _register_hooks(runner, *args, **kwargs)
    keep_total_batch_size(runner)
    if isinstance(getattr(unwrap(runner.model), "head", None), TreeHead) or tree_specs(runner):
        HierarchyHook.install(runner)


Runner.register_hooks = _register_hooks_and_ours
