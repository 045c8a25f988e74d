"""A config's ``tuning``: the ways to run the same network faster. docs/gpu.md describes the keys."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.optim import DefaultOptimWrapperConstructor
from mmpretrain.registry import OPTIM_WRAPPER_CONSTRUCTORS
from torch import nn

from bilt_mm.engine.host.amp import has_fast_bfloat16
from bilt_mm.errors import InputError

_PRECISIONS = ("float32", "mixed", "bfloat16", "float16")
_FUSABLE = ("SGD", "Adam", "AdamW")


@dataclass(frozen=True)
class Tuning:
    """How to run a network.

    Attributes:
        channels_last: Keep images and feature maps with the channels last, which suits most convolutions.
        precision: "float32"; "bfloat16" or "float16"; or "mixed", which is bfloat16 where the hardware has it, else
            float16 on a GPU and float32 on a CPU.
        fused: Let SGD, Adam or AdamW update many weights in one operation.
        compile: MMEngine's ``compile``: True, or the options of ``torch.compile``.
    """

    channels_last: bool = False
    precision: str = "float32"
    fused: bool = False
    compile: bool | Mapping[str, Any] = False

    @classmethod
    def of(cls, cfg: Any) -> "Tuning":
        """That of a config."""
        options, known = dict(cfg.get("tuning") or {}), [field.name for field in fields(cls)]
        if not set(options) <= set(known) or options.get("precision", "float32") not in _PRECISIONS:
            raise InputError(
                f"tuning takes {', '.join(known)}, and a precision of {', '.join(_PRECISIONS)}: not {options}."
            )
        return cls(**options)

    def dtype(self, device: str) -> torch.dtype | None:
        """The type to autocast to on a kind of device; None for float32."""
        if self.precision == "float32" or device not in ("cpu", "cuda"):
            return None
        if device == "cpu":
            return torch.bfloat16 if has_fast_bfloat16() else None
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bfloat16 and self.precision != "float16" else torch.float16

    def autocast(self, device: str) -> AbstractContextManager[Any]:
        """A block that runs in that type."""
        dtype = self.dtype(device)
        return torch.autocast(device, dtype) if dtype else nullcontext()

    def lay_out(self, model: nn.Module) -> nn.Module:
        """A convolution's output takes the layout of its weights, so the images need no converting."""
        for module in model.modules() if self.channels_last else ():
            if isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return model


def tune(runner: Any) -> None:
    """Rewrite the parts of a Runner that are still configs. Its model has been laid out already."""
    tuning, device = Tuning.of(runner.cfg), get_device()
    dtype = tuning.dtype(device)
    if isinstance(runner.optim_wrapper, Mapping) and "optimizer" in runner.optim_wrapper:
        wrapper = dict(runner.optim_wrapper)
        if dtype and device == "cpu":
            wrapper["type"] = "mmpretrain.CpuAmpOptimWrapper"
        elif dtype:
            # bfloat16 has the range of float32, and a loss scaler would wait for the device in every step.
            scaling = "dynamic" if dtype == torch.float16 else dict(enabled=False)
            wrapper |= dict(type="AmpOptimWrapper", dtype=str(dtype).removeprefix("torch."), loss_scale=scaling)
        if tuning.fused and wrapper["optimizer"].get("type") in _FUSABLE and device in ("cpu", "cuda"):
            wrapper["optimizer"] = {**wrapper["optimizer"], "fused": True}
            wrapper.setdefault("constructor", "mmpretrain.MergedGroupsConstructor")
        runner.optim_wrapper = wrapper
    for name in ("_val_loop", "_test_loop") if dtype else ():
        if isinstance(getattr(runner, name), Mapping):
            setattr(runner, name, {**getattr(runner, name), "fp16": True})
    if dtype and device == "cuda":
        # MMEngine's loops autocast to the default type.
        torch.set_autocast_dtype("cuda", dtype)
    if tuning.compile:
        # Runner reads the first, and FlexibleRunner the second.
        runner.cfg.compile = runner._compile = tuning.compile


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class MergedGroupsConstructor(DefaultOptimWrapperConstructor):
    """Given a ``paramwise_cfg``, MMEngine makes a group of each weight, which leaves nothing to fuse."""

    def add_params(self, params: list[dict[str, Any]], module: nn.Module, prefix: str = "", **options: Any) -> None:
        super().add_params(params, module, prefix, **options)
        if not prefix:
            merged: dict[str, dict[str, Any]] = {}
            for group in params:
                settings = {key: value for key, value in group.items() if key != "params"}
                alike = merged.setdefault(repr(sorted(settings.items())), {**settings, "params": []})
                alike["params"] += group["params"]
            params[:] = merged.values()
