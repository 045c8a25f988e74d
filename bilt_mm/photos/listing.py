"""Finding the pictures under a folder."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from bilt_mm.errors import InputError
from bilt_mm.hierarchy.readers.folders import is_junk
from bilt_mm.photos.decoding import picture_suffixes

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
"""The usual ones. Splits by position count only these, so that they never shift as more formats are read."""


def image_folders(
    folder: Path, _above: tuple[Path, ...] = (), *, others: Counter[str] | None = None
) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder at or under ``folder`` that holds images, with them, in sorted order. Hidden ones are skipped.

    ``others`` counts the remaining files by suffix.
    """
    for inner, names in picture_names(folder, others):
        yield folder / inner, [folder / inner / name for name in names]


def picture_names(
    root: Path, others: Counter[str] | None = None, inner: str = "", above: tuple[str, ...] = ()
) -> Iterator[tuple[str, list[str]]]:
    """The same as text, which takes a fraction of the time: each folder as ``a/b/``, and the names in it."""
    folder = os.path.join(root, inner)
    real, known = os.path.realpath(folder), picture_suffixes()
    if real in above:
        raise InputError(f"{Path(folder)} links back to a folder that holds it. Remove the link.")
    names, subfolders = [], []
    with os.scandir(folder) as scan:
        for entry in (entry for entry in scan if not is_junk(entry.name)):
            if entry.is_dir():
                subfolders.append(entry.name)
            elif (suffix := os.path.splitext(entry.name)[1].lower()) in known:
                names.append(entry.name)
            elif others is not None:
                others[suffix or "no suffix"] += 1
    if names:
        yield inner, sorted(names)
    for name in sorted(subfolders):
        yield from picture_names(root, others, f"{inner}{name}/", (*above, real))


def describe_others(others: Counter[str]) -> str:
    """A sentence on the files that :func:`image_folders` left out."""
    kinds = ", ".join(f"{count:,} {suffix}" for suffix, count in others.most_common(8))
    return f"Left out {others.total():,} file(s) that are no pictures by their name: {kinds}."
