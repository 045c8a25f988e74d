"""Telling the folders that are classes from those that are dates, places or mere containers."""

import re
from collections.abc import Sequence
from pathlib import Path

from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.matching import candidates

FolderPath = tuple[str, ...]
BY_FOLDER = ("folder", "folder name")
"""The values of ``group_by`` that mean the folder which holds a picture: by its path, or by its name alone."""
_CONTAINER = re.compile(r"im(age|g)s?|photos?|pic(ture)?s|frames|jpe?gs?|jpegimages|pngs?|dcim|data|raw", re.IGNORECASE)
# A date, or the name that a camera gives its folder.
_OCCASION = re.compile(
    r"(19|20)\d\d([-_.]\d\d?([-_.]\d\d?)?|[01]\d[0-3]\d)([-_ T].*)?|\d\d?[-_.]\d\d?[-_.](19|20)\d\d"
    r"|\d{3}[A-Z_][A-Z_\d]{4}"
)


def without_occasions(path: FolderPath) -> FolderPath:
    """A path without its containers and dates. Dates that are all there is are taken for classes."""
    kept = tuple(name for name in path if not _CONTAINER.fullmatch(name))
    return tuple(name for name in kept if not _OCCASION.fullmatch(name)) or kept


def class_in_name(file: Path) -> str:
    """A file's name without its number: ``great_tit`` for ``great_tit_012.jpg``."""
    return re.sub(r"[-_. (\d)]+$", "", file.stem) or file.stem


def classes_of(paths: Sequence[FolderPath], tree: Hierarchy) -> list[FolderPath]:
    """For each folder, the path in the tree of the node that it is, or of the leaf that it lies in; else its own."""
    starts = list({path[:depth]: None for path in paths for depth in range(1, len(path) + 1)})
    nodes = {start: found[0] for start, found in zip(starts, candidates(tree, starts), strict=True) if len(found) == 1}

    def class_of(path: FolderPath) -> FolderPath:
        leaves = (
            nodes[path[:depth]]
            for depth in range(1, len(path))
            if nodes.get(path[:depth], tree.root) < tree.num_classes
        )
        node = next(leaves, nodes.get(path, nodes.get(without_occasions(path))))
        return without_occasions(path) or path if node is None else tree.path(node)

    return list(map(class_of, paths))


def folder_group(folder: str, group_by: str) -> str:
    """The group of the pictures in a folder, given by its path with slashes."""
    return folder if group_by == "folder" else folder.rpartition("/")[2]
