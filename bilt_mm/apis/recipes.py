"""The network and the training that a starter config gets. docs/fit.md has the reasons for each choice."""

import math
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from string import Template
from typing import Any

import torch
from mmengine.device import get_device
from torch.nn.modules.batchnorm import _BatchNorm

from bilt_mm.errors import InputError
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.models.backbones.timm_features import TimmFeatures, timm_settings
from bilt_mm.models.heads.cost import WARN_ABOVE_PARAMETERS, quadratic_parameters

DEFAULT_BACKBONE = "convnext_tiny.fb_in22k"
BACKBONES = {
    "resnet18": dict(depth=18, channels=512, weights="hf://timm/resnet18.a1_in1k"),
    "resnet50": dict(depth=50, channels=2048, weights="hf://timm/resnet50.a1_in1k"),
}
"""These names mean MMPretrain's ResNets, with BiLT's head. Any other is one of timm's."""
MOST_PASSES = 30
# Of the backbone, as a share of the head's.
_RATES = {"batch norm": 0.25, "layer norm": 0.075, "attention": 0.025}
_MOST_PICTURES_PER_EPOCH = 20_000


@dataclass(frozen=True)
class Recipe:
    """The choices that a user or the clock can make.

    Attributes:
        backbone: One of ``BACKBONES``, or a timm model.
        image_size: The side of the training images.
        passes: How often each training photo is seen; it need not be whole.
        balance: Aim for mean recall.
        precision: That of the config's ``tuning``.
    """

    backbone: str
    image_size: int
    passes: float
    balance: bool = False
    precision: str = "float32"

    @classmethod
    def usual(
        cls, backbone: str | None, image_size: int | None, passes: float | None, photos: int, side: int
    ) -> "Recipe":
        """What is not given, for this machine and for so many training ``photos`` with this shorter ``side``."""
        backbone, on_cpu = backbone or DEFAULT_BACKBONE, get_device() == "cpu"
        if backbone in BACKBONES:
            return cls(backbone, image_size or min(224, max(1, side // 32) * 32), passes or 20)
        if not timm_settings(backbone).has_weights:
            raise InputError(f"timm has no pretrained weights for {backbone}.")
        size = usable_size(backbone, image_size or min(160 if on_cpu else 224, largest_size(side)), bool(image_size))
        least_passes, pictures = (2, 5_500) if on_cpu else (10, 50_000)
        return cls(backbone, size, passes or min(MOST_PASSES, max(least_passes, round(pictures / photos, 1))))

    def batch_size(self, photos: int) -> int:
        """Small batches give a short training more steps, and cost a CPU nothing."""
        is_small = self.backbone not in BACKBONES and get_device() == "cpu"
        return max(2, min(16 if is_small else 32, photos // 3))

    def epochs(self, photos: int) -> int:
        """A long pass that was fitted to the clock is cut up, so that an interruption loses less."""
        if self.passes == int(self.passes):
            return int(self.passes)
        return math.ceil(self.passes * max(1, photos / _MOST_PICTURES_PER_EPOCH))

    def describe(self) -> str:
        """In words."""
        return f"{self.backbone} at {self.image_size} pixels, for {self.passes:g} pass(es) over the training photos"

    def text(self, tree: Hierarchy, photos: int) -> str:
        """Its part of a config."""
        epochs, batch_size = self.epochs(photos), self.batch_size(photos)
        share = max(self.passes / epochs, (batch_size + 1) / photos)
        values: dict[str, Any] = dict(
            vars(self),
            epochs=epochs,
            sampler='dict(type="DefaultSampler")'
            if share >= 1
            else f'dict(type="ShortEpochSampler", share={share:.4g})',
            head_options=", balance=1.0" * self.balance,
        )
        if self.backbone in BACKBONES:
            is_large = quadratic_parameters(tree.level_sizes, True, True) > WARN_ABOVE_PARAMETERS
            values["head_options"] += ", delta_rank=32, hidden_width=256" * is_large
            return _filled("recipe_resnet.txt", values | BACKBONES[self.backbone])
        settings, on_cpu = timm_settings(self.backbone), get_device() == "cpu"
        channels, kind = _looked_at(self.backbone, self.image_size)
        values.update(
            channels=channels,
            # Training crops show things larger than whole photos do.
            test_size=self.image_size + (0 if settings.fixed_input_size else 16 if self.image_size >= 128 else 8),
            frozen=0.55 if on_cpu and kind != "batch norm" else 0.35,
            frozen_depthwise=on_cpu and kind == "layer norm",
            backbone_rate=_RATES[kind],
            warm_up=max(2, round(0.15 * self.passes * photos / batch_size)),
            mean=[round(255 * value, 3) for value in settings.mean],
            std=[round(255 * value, 3) for value in settings.std],
        )
        return _filled("recipe_timm.txt", values)


def largest_size(side: int) -> int:
    """A pretrained network gains from small photos being enlarged by half, and needs about 96 pixels to work with."""
    return max(96, 3 * side // 64 * 32)


def usable_size(backbone: str, wanted: int, is_given: bool = False) -> int:
    """The nearest size that a model takes: whole patches, or else the only size that it has."""
    if backbone in BACKBONES:
        return wanted
    settings = timm_settings(backbone)
    named = re.search(r"patch(\d+)", backbone)
    patch = int(named[1]) if named and settings.fixed_input_size else 1
    own, size = settings.input_size[-1], max(patch, round(wanted / patch) * patch)
    try:
        _looked_at(backbone, size)
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        if is_given:
            raise InputError(
                f"{backbone} does not take images of {wanted} pixels. Its own size is {own}. ({error})"
            ) from error
        return own
    return size


@cache
def _looked_at(backbone: str, image_size: int) -> tuple[int, str]:
    """The width of a model's features, and its kind among ``_RATES``."""
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        network = TimmFeatures(backbone, image_size).eval()
        (features,) = network(torch.zeros(1, 3, image_size, image_size))
    if any(isinstance(module, _BatchNorm) for module in network.modules()):
        return features.shape[1], "batch norm"
    has_attention = any("Attention" in type(module).__name__ for module in network.modules())
    return features.shape[1], "attention" if has_attention else "layer norm"


def _filled(template: str, values: dict[str, Any]) -> str:
    return Template(Path(__file__).with_name(template).read_text()).substitute(values)
