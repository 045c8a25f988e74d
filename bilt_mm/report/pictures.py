"""Small copies of test images, to go inside the page."""

import base64
import io
import logging
from typing import Any

import numpy as np
from mmengine import fileio
from mmengine.logging import print_log
from mmpretrain.datasets import CIFAR10
from PIL import Image
from torch import nn

from bilt_mm.datasets.benchmark import BenchmarkDataset
from bilt_mm.datasets.loading import decoded
from bilt_mm.hierarchy.labels import nested
from bilt_mm.report.outcomes import Source

_LONGEST_SIDE = 320
_LOSSLESS_UP_TO = 96


def data_uri(content: bytes, kind: str) -> str:
    """An image of this MIME subtype as a URI."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def encoded(image: Image.Image, kind: str) -> str:
    """A picture as the URI of a "png" or a "jpeg"."""
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=85)
    return data_uri(buffer.getvalue(), kind)


class Pictures:
    """The pictures of a data set, from its files or from the arrays it holds."""

    def __init__(self, dataset: Any, classifier: nn.Module | None) -> None:
        self.dataset = dataset
        # An array does not say its channel order. Where the data set is unknown, the preprocessor tells.
        known = [inner for inner in nested(dataset) if isinstance(inner, BenchmarkDataset | CIFAR10)]
        swaps = getattr(getattr(classifier, "data_preprocessor", None), "to_rgb", False)
        self.holds_bgr = isinstance(known[0], BenchmarkDataset) if known else swaps

    def inline(self, index: int, source: Source) -> str | None:
        """The URI of the picture of the test's ``index``-th image, or None if it cannot be read."""
        try:
            if source.path:
                pixels = decoded(fileio.get(source.path), "color", "cv2")[..., ::-1]
            else:
                pixels = self._held_pixels(index, source)
            image = Image.fromarray(pixels).convert("RGB")
        # Storage back ends, decoders and users' data sets each fail in their own way.
        except Exception as error:
            name = source.path or f"image {index}"
            print_log(f"The report cannot show {name}: {error!r}", logger="current", level=logging.WARNING)
            return None
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        return encoded(image, "png" if max(image.size) <= _LOSSLESS_UP_TO else "jpeg")

    def _held_pixels(self, index: int, source: Source) -> np.ndarray:
        # In a ConcatDataset, sample_idx counts within each part; with shuffling, only sample_idx is right.
        info = self.dataset.get_data_info(index)
        if info["sample_idx"] != source.sample_idx:
            info = self.dataset.get_data_info(source.sample_idx)
        if int(info["gt_label"]) != source.label:
            raise LookupError("its sample_idx leads to another image")
        pixels = np.asarray(info["img"]).squeeze()
        return pixels[..., 2::-1] if pixels.ndim == 3 and self.holds_bgr else pixels
