"""What a camera notes beside the pixels."""

import os
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

_EPOCH = datetime(1970, 1, 1)


class Exif(NamedTuple):
    """When a picture was taken, in seconds on the camera's clock or NaN; and how it is to be turned, from 1 to 8."""

    time: float = float("nan")
    orientation: int = 1


def read_exif(file: str) -> Exif:
    """From the file's header alone. What is missing or damaged counts as unknown."""
    found = Exif()
    try:
        with Image.open(file) as picture:
            # A PNG's own method would decode the whole picture.
            tags = Image.Image.getexif(picture)
            found = Exif(orientation=int(tags.get(ExifTags.Base.Orientation, 1)) % 256)
            taken = tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        return found._replace(time=(datetime.strptime(taken[:19], "%Y:%m:%d %H:%M:%S") - _EPOCH).total_seconds())
    except Exception:  # each of Pillow's readers has its own
        return found


def moments_of(files: Sequence[str] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two arrays of shape (N,): a number for each file's folder, and its time."""
    folders: dict[str, int] = {}
    numbers = np.array([folders.setdefault(os.path.dirname(file), len(folders)) for file in files], np.int64)
    return numbers, np.array([read_exif(file).time for file in files], np.float64)
