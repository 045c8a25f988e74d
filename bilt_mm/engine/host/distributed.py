"""Several ranks on a machine without GPUs. MMEngine fails there, so nothing that works is changed."""

import atexit
import datetime
import functools
import os
from typing import Any

import torch.distributed
from mmengine.device import get_device
from mmengine.model import MMDistributedDataParallel, is_model_wrapper, revert_sync_batchnorm
from mmengine.runner import Runner
from torch import nn

from bilt_mm.errors import InputError

_setup_env, _wrap_model = Runner.setup_env, Runner.wrap_model


@functools.wraps(_setup_env)
def _setup_env_with_gloo(runner: Runner, env_cfg: dict[str, Any]) -> None:
    if runner.launcher == "pytorch":
        _check_devices()
    # MMEngine's init_dist selects a CUDA device whatever the backend. It is skipped once a group exists.
    if runner.launcher == "pytorch" and get_device() == "cpu" and not torch.distributed.is_initialized():
        seconds = env_cfg.get("dist_cfg", {}).get("timeout", 1800)
        torch.distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=seconds))
        # A group that is still alive when Python shuts down can abort a finished run.
        atexit.register(_leave_group)
    _setup_env(runner, env_cfg)


def _check_devices() -> None:
    ranks, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count()
    if get_device() == "cuda" and ranks > gpus and int(os.environ.get("LOCAL_RANK", 0)) >= gpus:
        raise InputError(f"{ranks} ranks need a GPU each, of {gpus}. Start fewer, or set CUDA_VISIBLE_DEVICES=-1.")
    if get_device() == "mps":
        raise InputError("Apple's GPU cannot be shared among ranks. Run the command without a launcher.")


def _leave_group() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@functools.wraps(_wrap_model)
def _wrap_model_on_cpu(runner: Runner, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
    options = dict(model_wrapper_cfg or {})
    is_stock = options.pop("type", "MMDistributedDataParallel") == "MMDistributedDataParallel"
    if not (runner.distributed and get_device() == "cpu" and is_stock) or is_model_wrapper(model):
        return _wrap_model(runner, model_wrapper_cfg, model)
    # MMEngine always passes device_ids, and SyncBatchNorm runs only on GPUs.
    options.setdefault("broadcast_buffers", False)
    options.setdefault("find_unused_parameters", runner.cfg.get("find_unused_parameters", False))
    return MMDistributedDataParallel(module=revert_sync_batchnorm(model), **options)


Runner.setup_env = _setup_env_with_gloo
Runner.wrap_model = _wrap_model_on_cpu
