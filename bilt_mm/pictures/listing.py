"""Finding the pictures under a folder."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from bilt_mm.errors import InputError
from bilt_mm.hierarchy.readers.folders import is_junk
from bilt_mm.pictures.decoding import picture_suffixes

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
"""The usual ones. Splits by position count only these, so that they never shift as more formats are read."""


def image_folders(
    folder: Path, _above: tuple[Path, ...] = (), *, others: Counter[str] | None = None
) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder at or under ``folder`` that holds images, with them, in sorted order. Hidden ones are skipped.

    ``others`` counts the remaining files by suffix.
    """
    real = folder.resolve()
    if real in _above:
        raise InputError(f"{folder} links back to a folder that holds it. Remove the link.")
    with os.scandir(folder) as scan:
        entries = sorted((entry.name, entry.is_dir()) for entry in scan if not is_junk(entry.name))
    suffixes = {name: os.path.splitext(name)[1].lower() for name, is_dir in entries if not is_dir}
    if others is not None:
        others.update(suffix or "no suffix" for suffix in suffixes.values() if suffix not in picture_suffixes())
    if images := [folder / name for name, suffix in suffixes.items() if suffix in picture_suffixes()]:
        yield folder, images
    for name, is_dir in entries:
        if is_dir:
            yield from image_folders(folder / name, (*_above, real), others=others)


def describe_others(others: Counter[str]) -> str:
    """A sentence on the files that :func:`image_folders` left out."""
    kinds = ", ".join(f"{count:,} {suffix}" for suffix, count in others.most_common(8))
    return f"Left out {others.total():,} file(s) that are no pictures by their name: {kinds}."
