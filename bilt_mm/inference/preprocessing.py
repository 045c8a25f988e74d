"""From an image file or array to a model's input, the way its test data went."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.dataset import Compose
from mmpretrain.registry import TRANSFORMS
from PIL import Image
from torch import Tensor

from bilt_mm.config_sections import sections, type_name
from bilt_mm.datasets.loading import decoded
from bilt_mm.errors import InputError
from bilt_mm.photos.decoding import pixels_of

ImageSource = str | os.PathLike[str] | np.ndarray | Image.Image | Tensor | bytes
SOURCE_TYPES = (str, os.PathLike, np.ndarray, Image.Image, Tensor, bytes)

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
        loader = next((step for step in pipeline if type_name(step) in (LOADER, "LoadPicture")), None)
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
        self.least_side = loader.get("least_side")
        self.to_float32 = bool(loader.get("to_float32"))
        self.transforms = [TRANSFORMS.build(step) for step in self.steps]
        self._pipeline = Compose(self.transforms)

    def __call__(self, source: ImageSource) -> dict[str, Any]:
        """The ``inputs`` and ``data_samples`` of one image. An array is taken as BGR, BGRA or grey."""
        path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        try:
            image = self._converted(self.decode(source))
            results = dict(img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])
            packed = self._pipeline(results | ({"img_path": path} if path else {}))
            if self._means > 1 and len(packed["inputs"]) != self._means:
                raise ValueError(f"it has {len(packed['inputs'])} channels, and the model takes {self._means}")
        except Exception as error:  # decoders and transforms raise anything from AssertionError to cv2.error
            reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
            raise UnreadableImageError(f"{path or 'An image'} cannot be used: {reason}") from error
        return packed

    def decode(self, source: ImageSource, color_type: str | None = None) -> np.ndarray:
        """The pixels of any source, in OpenCV's order. An array is returned as it is."""
        color_type = color_type or self.color_type
        if isinstance(source, np.ndarray):
            return source
        if isinstance(source, Image.Image):
            return pixels_of(source, color_type.startswith("gray"), not color_type.endswith("orientation"))
        if isinstance(source, Tensor):
            if source.dtype != torch.uint8 or source.ndim != 3 or len(source) not in (1, 3, 4):
                raise ValueError(
                    f"it is a {source.dtype} tensor of shape {tuple(source.shape)}, not uint8 RGB or grey of shape "
                    "(C, H, W), as torchvision decodes it. The model does its own resizing and normalising"
                )
            return source[:3].flip(0).permute(1, 2, 0).cpu().numpy()
        if not isinstance(source, str | os.PathLike | bytes):
            raise ValueError(f"a {type(source).__name__} is no path, PIL image, array, tensor or bytes")
        content = source if isinstance(source, bytes) else Path(source).read_bytes()
        return decoded(content, color_type, self.decoder, self.least_side)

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
