"""What a camera notes beside the pixels, and the bursts that its clock shows. It needs only Pillow and NumPy."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from bilt_mm.photos.decoding import picture_suffixes

BURST_SECONDS, EVENT_SECONDS = 10, 60
"""The longest gap between frames that look alike, and within one visit of an animal."""
_EPOCH = datetime(1970, 1, 1)
# More photos than this in one second show a clock that has stopped.
_MOST_AT_ONCE = 30
_SIDEWAYS = range(5, 9)


class Exif(NamedTuple):
    """What is missing or damaged keeps its default.

    Attributes:
        time: When it was taken, in seconds on the camera's clock.
        orientation: How it is to be turned, from 1 to 8.
        size: Its width and height, once it is upright.
        place: Its latitude and longitude.
    """

    time: float = math.nan
    orientation: int = 1
    size: tuple[int, int] = (0, 0)
    place: tuple[float, ...] = ()


def read_exif(file: str) -> Exif:
    """From the file's header alone."""
    found = Exif()
    # This also teaches Pillow HEIC.
    picture_suffixes()
    # Each of Pillow's readers has its own errors.
    with suppress(Exception), Image.open(file) as picture:
        found = Exif(size=picture.size)
        # A PNG's own method would decode the whole picture.
        tags = Image.Image.getexif(picture)
        orientation = int(tags.get(ExifTags.Base.Orientation, 1)) % 256
        found = Exif(orientation=orientation, size=picture.size[::-1] if orientation in _SIDEWAYS else picture.size)
        with suppress(Exception):
            taken = tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
            found = found._replace(time=(datetime.strptime(taken[:19], "%Y:%m:%d %H:%M:%S") - _EPOCH).total_seconds())
        gps, signs = tags.get_ifd(ExifTags.IFD.GPSInfo), {"N": 1, "S": -1, "E": 1, "W": -1}
        place = tuple(
            signs[gps[at]] * sum(float(part) / 60**step for step, part in enumerate(gps[at + 1])) for at in (1, 3)
        )
        # A receiver without a fix writes zeros.
        if any(place) and abs(place[0]) <= 90 and abs(place[1]) <= 180:
            found = found._replace(place=place)
    return found


def time_text(seconds: float) -> str:
    """As in ISO 8601, without the time zone that a camera does not note; empty if it is unknown."""
    return "" if math.isnan(seconds) else (_EPOCH + timedelta(seconds=seconds)).isoformat()


def moments_of(files: Sequence[str] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two arrays of shape (N,): a number for each file's folder, and its time."""
    folders: dict[str, int] = {}
    numbers = np.array([folders.setdefault(os.path.dirname(file), len(folders)) for file in files], np.int64)
    return numbers, np.array([read_exif(file).time for file in files], np.float64)


def first_frames(folders: np.ndarray, times: np.ndarray, seconds: float = BURST_SECONDS) -> np.ndarray:
    """Shape (N,): the first picture of each one's burst: those of a folder that follow within ``seconds``."""
    rows, firsts = np.flatnonzero(~np.isnan(times)), np.arange(len(times))
    _, inverse, counts = np.unique(
        np.stack([folders[rows], times[rows]]), axis=1, return_inverse=True, return_counts=True
    )
    rows = rows[counts[inverse.ravel()] <= _MOST_AT_ONCE]
    rows = rows[np.lexsort([times[rows], folders[rows]])]
    is_first = (np.diff(folders[rows], prepend=-1) != 0) | (np.diff(times[rows], prepend=-np.inf) > seconds)
    firsts[rows] = rows[is_first][np.cumsum(is_first) - 1]
    return firsts


def events_of(files: Sequence[str], cameras: Mapping[str, str] | None = None) -> tuple[list[str], np.ndarray]:
    """For each file, its event, named after its first picture; and its time. ``cameras`` part a folder."""
    folders, times = moments_of(files)
    if cameras:
        folders = np.unique(
            [f"{folder} {cameras.get(file)}" for folder, file in zip(folders, files, strict=True)], return_inverse=True
        )[1]
    return [files[first] for first in first_frames(folders, times, EVENT_SECONDS).tolist()], times
