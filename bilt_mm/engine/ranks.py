"""What several ranks need of each other."""

import datetime
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch.distributed
from mmengine.dist import all_gather_object, broadcast_object_list, get_world_size, is_main_process
from mmengine.hooks import Hook
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import Runner

from bilt_mm.errors import InputError
from bilt_mm.files import UNFINISHED
from bilt_mm.models import LogitsTreeHead, MaxPoolProjectionNeck

_LONGEST_WAIT = datetime.timedelta(days=1)


class RanksHook(Hook):
    """Makes the work_dir the one folder that the nodes must share, and synchronises our own BatchNorm cheaply."""

    def before_run(self, runner: Runner) -> None:
        name = [f"{UNFINISHED}{uuid.uuid4().hex}"]
        token = Path(runner.work_dir, name[0])
        if is_main_process():
            token.touch()
        broadcast_object_list(name)
        # A listing, since a network file system may remember for a while that a file was absent.
        seen = all_gather_object(name[0] in os.listdir(runner.work_dir))
        token.unlink(missing_ok=True)
        if not all(seen):
            raise InputError(
                f"Rank {seen.index(False)} does not see the first rank's work_dir. Give every node the same folder, on "
                "a shared file system."
            )

    def before_train(self, runner: Runner) -> None:
        # SyncBatchNorm would cost two collectives and three waits for each layer, and does not run on a CPU.
        for module in runner.model.modules() if runner.cfg.get("sync_bn") else ():
            if isinstance(module, LogitsTreeHead | MaxPoolProjectionNeck):
                revert_sync_batchnorm(module)
                module.sees_all_ranks = True

    def before_val(self, runner: Runner) -> None:
        _collect_in_work_dir(runner, runner.val_loop.evaluator.metrics)

    def before_test_epoch(self, runner: Runner) -> None:
        _collect_in_work_dir(runner, runner.test_loop.evaluator.metrics)


@contextmanager
def others_waiting() -> Iterator[None]:
    """A block that the first rank may take long over. In a collective of NCCL, the others would give up in 600 s."""
    group: Any = torch.distributed.new_group(backend="gloo", timeout=_LONGEST_WAIT) if get_world_size() > 1 else None
    yield
    if group is not None:
        torch.distributed.barrier(group)


def _collect_in_work_dir(runner: Runner, metrics: list) -> None:
    """MMEngine would exchange the ranks' results in the current folder."""
    for metric in metrics:
        if getattr(metric, "collect_device", None) == "cpu" and not metric.collect_dir:
            metric.collect_dir = os.path.join(runner.log_dir, ".results")
