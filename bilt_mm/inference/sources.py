"""Listing the images that some paths stand for."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bilt_mm.inference.console import warn
from bilt_mm.inference.preprocessing import SOURCE_TYPES, ImageSource
from bilt_mm.photos.listing import describe_others, image_folders

Inputs = ImageSource | Iterable[ImageSource]


def list_images(inputs: Inputs) -> list[ImageSource]:
    """The files and arrays as given, and each folder's images at any depth, in sorted order."""
    images: list[ImageSource] = []
    is_one = isinstance(inputs, SOURCE_TYPES) and getattr(inputs, "ndim", 0) != 4
    sources: Any = [inputs] if is_one or not isinstance(inputs, Iterable) else inputs
    for source in sources:
        if not (isinstance(source, str | os.PathLike) and os.path.isdir(source)):
            images.append(source)
            continue
        others: Counter[str] = Counter()
        found = [str(file) for _, files in image_folders(Path(source), others=others) for file in files]
        if others:
            warn(f"{source}: {describe_others(others)}")
        if not found:
            warn(f"{source} holds no images.")
        images += found
    return images
