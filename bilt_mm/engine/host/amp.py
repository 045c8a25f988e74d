"""Mixed precision on a CPU, which MMEngine's ``AmpOptimWrapper`` refuses."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from mmengine.config import Config
from mmengine.optim import OptimWrapper
from mmpretrain.registry import OPTIM_WRAPPERS
from torch import nn


@OPTIM_WRAPPERS.register_module()
class CpuAmpOptimWrapper(OptimWrapper):
    """Runs the forward pass in bfloat16, whose range needs no loss scaling."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast("cpu", dtype=torch.bfloat16):
            yield


def has_fast_bfloat16() -> bool:
    """Whether the processor has instructions for bfloat16. With AVX-512 alone, oneDNN emulates it at a loss."""
    if not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return False
    return "AVX" not in torch.backends.cpu.get_cpu_capability() or torch.cpu._is_avx512_bf16_supported()


def adapt_amp_to_cpu(cfg: Config) -> None:
    """Make a config's mixed precision bfloat16, or turn it off where that would be emulated, many times slower."""
    trains = (cfg.get("optim_wrapper") or {}).get("type") == "AmpOptimWrapper"
    loops = [loop for loop in (cfg.get("val_cfg"), cfg.get("test_cfg")) if loop and loop.get("fp16")]
    if not (trains or loops):
        return
    is_fast = has_fast_bfloat16()
    if trains:
        scaling = ("loss_scale", "dtype", "use_fsdp")
        kept = {key: value for key, value in cfg.optim_wrapper.items() if key not in scaling}
        cfg.optim_wrapper = {**kept, "type": "CpuAmpOptimWrapper" if is_fast else "OptimWrapper"}
    if not is_fast:
        warnings.warn("This processor has no fast bfloat16, so mixed precision is turned off.", stacklevel=2)
        for loop in loops:
            loop.fp16 = False
