"""Listing the images that some paths stand for."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from bilt_mm.datasets.folders import IMAGE_SUFFIXES, image_folders
from bilt_mm.inference.console import warn
from bilt_mm.inference.preprocessing import ImageSource

Inputs = ImageSource | Iterable[ImageSource]


def list_images(inputs: Inputs) -> list[ImageSource]:
    """The files and arrays as given, and each folder's images at any depth, in sorted order."""
    images: list[ImageSource] = []
    for source in [inputs] if isinstance(inputs, str | os.PathLike | np.ndarray) else inputs:
        if isinstance(source, np.ndarray) or not os.path.isdir(source):
            images.append(source)
            continue
        found = [str(file) for _, files in image_folders(Path(source)) for file in files]
        if not found:
            warn(f"{source} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
        images += found
    return images
