"""Nested class folders."""

import os
from pathlib import Path

from bilt_mm.hierarchy.limits import MAX_DEPTH, MAX_NODES
from bilt_mm.hierarchy.readers.source import Source, natural_order
from bilt_mm.hierarchy.tree import Hierarchy, NodePath

_JUNK = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def read_folders(source: Source) -> Hierarchy:
    source.notes["class order"] = "sorted paths"
    return source.tree(dict.fromkeys(leaf_folders(source)))


def is_junk(name: str) -> bool:
    """Whether a file or folder is hidden, or one that tools leave behind."""
    return name.startswith(".") or name in _JUNK


def subfolders(source: Source, folder: Path) -> list[str]:
    """The names of the folders in ``folder``, in order, without hidden ones and those that tools leave."""
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if entry.is_dir()]
    except OSError as error:
        raise source.error(f"{error.filename} cannot be listed: {error.strerror}.") from None
    return sorted((name for name in names if not is_junk(name)), key=natural_order)


def leaf_folders(source: Source) -> list[NodePath]:
    """The paths of the folders that hold no other."""
    top = source.path.resolve()
    seen = {_identity(folder): folder for folder in top.parents}
    leaves: list[NodePath] = []
    waiting: list[NodePath] = [()]
    while waiting:
        path = waiting.pop()
        folder = source.path.joinpath(*path)
        # Refusing every second visit also stops links that multiply without looping.
        if (first := seen.setdefault(_identity(folder), folder)) is not folder:
            raise source.error(f"{folder} is {first} again: a link forms a loop or a copy. Remove the link.")
        if len(path) > MAX_DEPTH or len(seen) > MAX_NODES:
            raise source.error(f"The folders pass the limit of {MAX_DEPTH} levels or {MAX_NODES:,} nodes.")
        names = subfolders(source, folder)
        waiting.extend((*path, name) for name in reversed(names))
        if path and not names:
            leaves.append(path)
    if not leaves:
        raise source.error("The tree is empty: the folder holds no class folders.")
    return leaves


def _identity(folder: Path) -> tuple[int, int]:
    status = folder.stat()
    return status.st_dev, status.st_ino
