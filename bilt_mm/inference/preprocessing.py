"""From an image file or array to a model's input, the way its test data went."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import mmcv
import numpy as np
from mmengine.dataset import Compose
from mmpretrain.registry import TRANSFORMS

from bilt_mm.engine.lookup import sections
from bilt_mm.errors import InputError

ImageSource = str | os.PathLike[str] | np.ndarray

LOADER = "LoadImageFromFile"
# Data sets that hold arrays: their channels, and the size that their pipelines take for granted.
_ARRAY_DATASETS = {
    "CIFAR10": ("rgb", 32),
    "CIFAR100": ("rgb", 32),
    "CIFAR10Dataset": ("bgr", 32),
    "CIFAR100Dataset": ("bgr", 32),
    "MNIST": ("grey", 28),
    "FashionMNIST": ("grey", 28),
    "FashionMNISTDataset": ("grey", 28),
}
_CONVERSIONS = {
    (1, "bgr"): cv2.COLOR_GRAY2BGR,
    (1, "rgb"): cv2.COLOR_GRAY2RGB,
    (3, "rgb"): cv2.COLOR_BGR2RGB,
    (3, "grey"): cv2.COLOR_BGR2GRAY,
    (4, "bgr"): cv2.COLOR_BGRA2BGR,
    (4, "rgb"): cv2.COLOR_BGRA2RGB,
    (4, "grey"): cv2.COLOR_BGRA2GRAY,
}


class UnreadableImageError(InputError):
    """An image cannot be opened, decoded or transformed."""


class Preprocessing:
    """Decodes an image as the data set's loader does, and runs the rest of the test pipeline on it.

    Args:
        pipeline: The configs of the test pipeline.
        dataset: The config of the test data set.
        data_preprocessor: The config of the model's data preprocessor.

    Attributes:
        channels: What the pipeline starts from: "bgr", "rgb", "grey", or "unchanged" for a file's own.
        steps: The configs of the transforms after the loader.
    """

    def __init__(self, pipeline: list[Any], dataset: Mapping[str, Any], data_preprocessor: Mapping[str, Any]) -> None:
        loader = next((step for step in pipeline if type_name(step) == LOADER), None)
        self.steps = [step for step in pipeline if step is not loader]
        self._means = len(data_preprocessor.get("mean") or ())
        kinds = [kind for kind in map(type_name, sections(dataset)) if kind in _ARRAY_DATASETS]
        if loader:
            flag = loader.get("color_type", "color")
            self.channels = {"color": "bgr", "grayscale": "grey"}.get(flag.split("_")[0], "unchanged")
        elif kinds:
            self.channels, size = _ARRAY_DATASETS[kinds[0]]
            if not any(type_name(step) == "Resize" and step.get("scale") == size for step in self.steps):
                self.steps.insert(0, dict(type="Resize", scale=size))
        else:
            colour = "bgr" if data_preprocessor.get("to_rgb") else "rgb"
            self.channels = "grey" if self._means == 1 else colour
        loader = loader or {}
        self.color_type = loader.get("color_type", "grayscale" if self.channels == "grey" else "color")
        self.decoder = loader.get("imdecode_backend", "cv2")
        self.to_float32 = bool(loader.get("to_float32"))
        self.transforms = [TRANSFORMS.build(step) for step in self.steps]

    def __call__(self, source: ImageSource) -> dict[str, Any]:
        """The ``inputs`` and ``data_samples`` of one image. An array is taken as BGR, BGRA or grey."""
        path = None if isinstance(source, np.ndarray) else os.fspath(source)
        try:
            image = self._converted(self.decode(source))
            results = dict(img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])
            packed = Compose(self.transforms)(results | ({"img_path": path} if path else {}))
            if self._means > 1 and len(packed["inputs"]) != self._means:
                raise ValueError(f"it has {len(packed['inputs'])} channels, and the model takes {self._means}")
        except Exception as error:  # decoders and transforms raise anything from AssertionError to cv2.error
            reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
            raise UnreadableImageError(f"{path or 'An array'} cannot be used: {reason}") from error
        return packed

    def decode(self, source: ImageSource, color_type: str | None = None) -> np.ndarray:
        """The pixels of a file, in OpenCV's order. An array is returned as it is."""
        if isinstance(source, np.ndarray):
            return source
        content = Path(source).read_bytes()
        image = mmcv.imfrombytes(content, color_type or self.color_type, backend=self.decoder) if content else None
        if image is None:
            raise ValueError("it is damaged, or is no image")
        return image

    def _converted(self, image: np.ndarray) -> np.ndarray:
        if self.channels != "unchanged":
            image = converted(image, self.channels)
        return image.astype(np.float32) if self.to_float32 else image


def converted(image: np.ndarray, channels: str) -> np.ndarray:
    """A copy of a grey, BGR or BGRA image as "bgr", "rgb" or "grey"."""
    count = image.shape[2] if image.ndim == 3 else 1
    if image.dtype != np.uint8 or image.ndim not in (2, 3) or count not in (1, 3, 4) or not image.size:
        raise ValueError(
            f"it is {image.dtype} of shape {image.shape}, not uint8 of shape (H, W), (H, W, 3) or (H, W, 4)"
        )
    code = _CONVERSIONS.get((count, channels))
    return image.copy() if code is None else cv2.cvtColor(np.ascontiguousarray(image), code)


def type_name(config: Mapping[str, Any]) -> str:
    """The class that a config names, without its scope or module."""
    kind = config.get("type", "")
    return getattr(kind, "__name__", str(kind)).rpartition(".")[2]
