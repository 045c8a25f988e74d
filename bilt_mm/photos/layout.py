"""Finding the splits in a folder of photos."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from bilt_mm.errors import InputError
from bilt_mm.hierarchy.readers.folders import is_junk
from bilt_mm.photos.listing import picture_names

_SPLIT = re.compile(
    r"(?P<before>.*?)(?<![a-z])(?:(?P<train>train(?:ing)?)|(?P<val>val|valid|validation|validate|dev|eval|evaluation)"
    r"|(?P<test>test(?:ing)?))(?P<after>(?:set|data|images|imgs)?(?![a-z]).*)"
)


@dataclass
class Layout:
    """Where the photos are.

    Attributes:
        folders: The folder of each split that has one. Without splits, all photos are "train".
        unlabelled: Folders beside the splits that hold only loose pictures.
    """

    folders: dict[str, Path]
    unlabelled: list[Path] = field(default_factory=list)


def split_named(name: str) -> tuple[str, str] | None:
    """The split that a name speaks of, and the rest of the name: ``seg_train`` gives ("train", "seg_")."""
    found = _SPLIT.fullmatch(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower().strip())
    return found and (
        next(split for split in ("train", "val", "test") if found[split]),
        found["before"] + found["after"],
    )


def find_layout(photos: Path) -> Layout:
    """The splits in ``photos``, or in the folders that merely wrap them."""
    if not photos.is_dir():
        raise InputError(f"{photos} is not a folder.")
    top = _unwrapped(photos)
    subfolders = _with_pictures(top)
    splits = _splits_among(subfolders)
    if not splits:
        # One folder of loose pictures is no class.
        is_wrapper = len(subfolders) == 1 and next(picture_names(top))[0]
        return Layout({"train": subfolders[0] if is_wrapper else top})
    odd = [folder for folder in subfolders if folder not in splits and _has_classes(folder)]
    if odd or len(set(splits.values())) < len(splits):
        raise InputError(
            f"{top} holds the folders {', '.join(folder.name for folder in subfolders)}, which are neither "
            "one each of train, val and test, nor all classes. Move the odd ones out."
        )
    folders = {split: _unwrapped(folder, split) for folder, split in splits.items()}
    unlabelled = [folder for folder in subfolders if folder not in splits]
    return Layout({split: folders[split] for split in ("train", "val", "test") if split in folders}, unlabelled)


def splits_within(class_paths: list[tuple[str, ...]]) -> list[Path]:
    """Sibling folders among these that are named as splits, and so are no classes."""
    siblings: dict[tuple[str, ...], dict[Path, None]] = {}
    for path in class_paths:
        for depth in range(len(path)):
            siblings.setdefault(path[:depth], {})[Path(*path[: depth + 1])] = None
    return next((list(found) for folders in siblings.values() if len(found := _paired(list(folders))) > 1), [])


def _splits_among(folders: list[Path]) -> dict[Path, str]:
    named = {folder: found[0] for folder in folders if (found := split_named(folder.name))}
    with_classes = [folder for folder in folders if _has_classes(folder)]
    splits = {named.get(folder) for folder in with_classes}
    if "train" in splits and None not in splits and (len(splits) > 1 or len(named) == len(folders)):
        return named
    paired = _paired(folders)
    # A train beside a bus is a class, and so is a bullet train beside a test tube.
    return (
        {folder: split for folder, split in named.items() if folder in paired or _with_pictures(folder)}
        if paired
        else {}
    )


def _paired(folders: list[Path]) -> list[Path]:
    """A training folder and the others whose names differ from its name only in the split."""
    named = {folder: found for folder in folders if (found := split_named(folder.name))}
    rests = {rest for split, rest in named.values() if split == "train"}
    rests &= {rest for split, rest in named.values() if split != "train"}
    return [folder for folder, (_, rest) in named.items() if rest in rests]


def _unwrapped(folder: Path, split: str | None = None, to_the_end: bool = False) -> Path:
    """Below the folders that hold nothing but one other. Within a split, an only folder may also be its only class."""
    while len(inner := _with_pictures(folder)) == 1 and next(picture_names(folder))[0]:
        repeats = (split_named(inner[0].name) or [""])[0] == split
        if not (to_the_end or repeats or (split is None and _with_pictures(inner[0]))):
            break
        folder = inner[0]
    return folder


def _has_classes(folder: Path) -> bool:
    return bool(_with_pictures(_unwrapped(folder, to_the_end=True)))


def _with_pictures(folder: Path) -> list[Path]:
    subfolders = sorted(path for path in folder.iterdir() if path.is_dir() and not is_junk(path.name))
    return [subfolder for subfolder in subfolders if next(picture_names(subfolder), None)]
