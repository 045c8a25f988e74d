"""Several ranks on a machine without GPUs. MMEngine fails there, so nothing that works is changed."""

import atexit
import datetime
import gc
import os
import time
from typing import Any

import torch.distributed
from mmengine._strategy import DDPStrategy
from mmengine.device import get_device
from mmengine.model import MMDistributedDataParallel, is_model_wrapper, revert_sync_batchnorm
from mmengine.runner import Runner
from torch import nn

from bilt_mm.engine.host.patching import Stock, patch
from bilt_mm.errors import InputError


def _setup_env(stock: Stock, runner: Runner, env_cfg: dict[str, Any]) -> None:
    _join_group(runner.launcher, env_cfg.get("dist_cfg", {}))
    stock(runner, env_cfg)


def _setup_strategy(stock: Stock, strategy: DDPStrategy, launcher: str = "pytorch", **options: Any) -> None:
    _join_group(launcher, options)
    stock(strategy, launcher, **options)


def _join_group(launcher: str, options: dict[str, Any]) -> None:
    if launcher == "pytorch":
        _check_devices()
    # MMEngine's init_dist selects a CUDA device whatever the backend. It is skipped once a group exists.
    if launcher == "pytorch" and get_device() == "cpu" and not torch.distributed.is_initialized():
        torch.distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=options.get("timeout", 1800)))
        # A group that is still alive when Python shuts down can abort a finished run.
        atexit.register(_leave_group)


def _check_devices() -> None:
    ranks, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count()
    if get_device() == "cuda" and ranks > gpus and int(os.environ.get("LOCAL_RANK", 0)) >= gpus:
        raise InputError(f"{ranks} ranks need a GPU each, of {gpus}. Start fewer, or set CUDA_VISIBLE_DEVICES=-1.")
    if get_device() == "mps":
        raise InputError("Apple's GPU cannot be shared among ranks. Run the command without a launcher.")


def _leave_group() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
        # DDP keeps the group's threads alive, and they need the GIL to let go of the last collective's tensors.
        time.sleep(0.2)
        gc.collect()


def _wrap_model(stock: Stock, runner: Runner, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
    options = {"find_unused_parameters": runner.cfg.get("find_unused_parameters", False), **(model_wrapper_cfg or {})}
    return (runner.distributed and _wrapped_on_cpu(model, options)) or stock(runner, model_wrapper_cfg, model)


def _wrap_in_strategy(stock: Stock, strategy: DDPStrategy, model: nn.Module) -> nn.Module:
    return _wrapped_on_cpu(model, dict(strategy.model_wrapper or {})) or stock(strategy, model)


def _wrapped_on_cpu(model: nn.Module, options: dict[str, Any]) -> nn.Module | None:
    is_stock = options.pop("type", "MMDistributedDataParallel") == "MMDistributedDataParallel"
    if get_device() != "cpu" or not is_stock or is_model_wrapper(model):
        return None
    # MMEngine always passes device_ids, and SyncBatchNorm runs only on GPUs.
    return MMDistributedDataParallel(module=revert_sync_batchnorm(model), **{"broadcast_buffers": False, **options})


patch(DDPStrategy, "_setup_distributed", _setup_strategy)
patch(DDPStrategy, "_wrap_model", _wrap_in_strategy)
patch(Runner, "setup_env", _setup_env)
patch(Runner, "wrap_model", _wrap_model)
