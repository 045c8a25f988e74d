"""Two steps of the paper's recipes that MMPretrain lacks."""

from typing import Any

import mmcv
from mmcv.transforms import BaseTransform
from mmpretrain.registry import TRANSFORMS

from bilt_mm.errors import InputError


@TRANSFORMS.register_module()
class CutBanner(BaseTransform):
    """Remove the bottom ``height`` rows, where FGVC-Aircraft's pictures carry a copyright banner."""

    def __init__(self, height: int = 20) -> None:
        self.height = height

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        rows = len(results["img"]) - self.height
        if rows < 1:
            raise InputError(f"{results.get('img_path', 'An image')} is no higher than its {self.height}-pixel banner.")
        results["img"] = results["img"][:rows]
        results["img_shape"] = results["img"].shape[:2]
        return results


@TRANSFORMS.register_module()
class ReflectPad(BaseTransform):
    """Mirror ``padding`` pixels on each side. ``RandomCrop(padding=...)`` ignores its ``padding_mode``."""

    def __init__(self, padding: int = 4) -> None:
        self.padding = padding

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        results["img"] = mmcv.impad(results["img"], padding=self.padding, padding_mode="reflect")
        results["img_shape"] = results["img"].shape[:2]
        return results
