"""What folders say about their pictures: the split, the class and the group. docs/your-data.md states the rules."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.matching import candidates
from bilt_mm.photos.listing import FolderPath, common_start
from bilt_mm.photos.manifest import SPLITS, Label

BY_FOLDER = ("folder", "folder name")
"""The values of ``group_by`` that mean the folder which holds a picture: by its path, or by its name alone."""
_SPLIT = re.compile(
    r"(?P<before>.*?)(?<![a-z])(?:(?P<train>train(?:ing|val)?)"
    r"|(?P<val>val|valid|validation|validate|dev|eval|evaluation)|(?P<calibration>calib(?:ration)?)"
    r"|(?P<test>test(?:ing)?|h[eo]ld[-_ ]?out))(?P<after>(?:set|data|images|imgs)?(?![a-z]).*)"
)
_CONTAINER = re.compile(r"im(age|g)s?|photos?|pic(ture)?s|frames|jpe?gs?|jpegimages|pngs?|dcim", re.IGNORECASE)
_DATE = re.compile(r"(19|20)\d\d([-_.]\d\d?([-_.]\d\d?)?|[01]\d[0-3]\d)([-_ T].*)?|\d\d?[-_.]\d\d?[-_.](19|20)\d\d")
# Cameras count their folders from 100, as in 100CANON, 101_PANA and 102EK113.
_CAMERA = re.compile(r"1\d\d[A-Z_][A-Z_\d]{4}")


def split_named(name: str) -> tuple[str, str]:
    """The split that a name speaks of, if any, and the rest of the name: ``seg_train`` gives ("train", "seg_")."""
    found = _SPLIT.fullmatch(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower().strip())
    if not found:
        return "", name
    return next(split for split in SPLITS if found[split]), found["before"] + found["after"]


def paired_splits(names: Iterable[str]) -> dict[str, str]:
    """The split of each name that differs from another only in that, where one of the two says "train".

    So a train beside a bus is no split, and nor is a bullet train beside a test tube.
    """
    named = {name: split_named(name) for name in names}
    rests = {rest for split, rest in named.values() if split == "train"}
    rests &= {rest for split, rest in named.values() if split in ("val", "test")}
    return {name: split for name, (split, rest) in named.items() if split and rest in rests}


def find_splits(paths: Sequence[FolderPath]) -> dict[FolderPath, tuple[str, FolderPath | None]]:
    """For each folder: its split, if any, and its path without that. The path is None beside the splits at the top."""
    children = _children(paths)
    top = _top_folder(paths)
    folders = {(*top, name): split for name, split in _splits_at_top(top, children).items()}
    are_at_top = bool(folders)
    if not are_at_top:
        within = {name: split for names in children.values() for name, split in paired_splits(names).items()}
        # A class may lack one of the splits that the others have, and may itself be called "train".
        starts = ((*parent, name) for parent, names in children.items() if parent != top for name in names)
        folders = {start: within[start[-1]] for start in starts if start[-1] in within}

    found: dict[FolderPath, tuple[str, FolderPath | None]] = {}
    for path in paths:
        depth = next((depth for depth in range(1, len(path) + 1) if path[:depth] in folders), 0)
        if not depth:
            found[path] = "", None if are_at_top else path
            continue
        split, end = folders[path[:depth]], depth
        # As in seg_train/seg_train and val/images.
        while end < len(path) and len(children[path[:end]]) == 1:
            if split_named(path[end])[0] != split and not _CONTAINER.fullmatch(path[end]):
                break
            end += 1
        found[path] = split, path[len(top) : depth - 1] + path[end:]
    return found


def wrapping_depth(paths: Sequence[FolderPath], elsewhere: Collection[FolderPath]) -> int:
    """How many folders at the top only wrap all the others.

    Where there are class folders ``elsewhere``, under the user's other folders, a lone one is a class too, and so is
    any whose name they have.
    """
    top = _top_folder(paths)
    if not any(elsewhere):
        return len(top)
    known = {name for path in elsewhere for name in path[len(_top_folder(elsewhere)) :]}
    most = len(top) - 1 if top and top in paths else len(top)
    return next((depth for depth, name in enumerate(top) if name in known), most)


def class_paths(
    paths: Sequence[FolderPath], wrapping: int, holders_are_groups: bool = False
) -> dict[FolderPath, Label]:
    """Each folder's path, without the names in it that are no classes.

    Args:
        paths: The folders that hold pictures, under one of the user's folders.
        wrapping: So many folders at the top are none.
        holders_are_groups: A folder that holds pictures is a group, and no class, unless it is at the top.
    """
    children = _children(paths)
    end_alike = len(set(paths)) > 1 and len({path[1:][-1:] for path in paths}) == 1
    cameras = {name[3:] for names in children.values() for name in names if _CAMERA.fullmatch(name)}

    def is_class(start: FolderPath) -> bool:
        name, is_alone = start[-1], len(children[start[:-1]]) == 1
        if is_alone and (_CONTAINER.fullmatch(name) or (end_alike and len(start) > 1 and start not in children)):
            return False
        # 214CANON follows 100CANON, but 911TURBO is a car.
        return not (_DATE.fullmatch(name) or (name[:3].isdecimal() and name[3:] in cameras))

    labels = {}
    for path in paths:
        depths = [depth for depth in range(wrapping, len(path)) if is_class(path[: depth + 1])]
        if holders_are_groups and len(depths) > 1 and depths[-1] == len(path) - 1:
            depths.pop()
        labels[path] = tuple(path[depth] for depth in depths)
    return labels


def classes_in_tree(labels: Mapping[FolderPath, Label], tree: Hierarchy) -> dict[FolderPath, Label]:
    """For each folder, the class of the tree that it lies in, or the node that it is; else its label as it was."""
    starts = list({path[:depth]: None for path in labels for depth in range(1, len(path) + 1)})
    nodes = {start: found[0] for start, found in zip(starts, candidates(tree, starts), strict=True) if len(found) == 1}
    classes = {}
    for path, label in labels.items():
        above = (nodes.get(path[:depth], tree.root) for depth in range(1, len(path)))
        node = next((node for node in above if node < tree.num_classes), nodes.get(path))
        classes[path] = label if node is None else tree.path(node)
    return classes


def class_in_name(file: str) -> str:
    """A file's name without its number: ``great_tit`` for ``great_tit_012.jpg``."""
    stem = os.path.splitext(os.path.basename(file))[0]
    return re.sub(r"[-_. (\d)]+$", "", stem) or stem


def folder_group(path: FolderPath, group_by: str) -> str:
    """The group of the pictures in a folder."""
    return "/".join(path if group_by == "folder" else path[-1:])


def _splits_at_top(top: FolderPath, children: Mapping[FolderPath, Collection[str]]) -> dict[str, str]:
    """Besides names that pair, any that speak of a split, if all folders with classes in them do.

    One must say "train", unless two hold the same classes.
    """
    names = children.get(top, ())
    named = {name: split for name in names if (split := split_named(name)[0])}
    branching = {parent[len(top)] for parent, below in children.items() if len(parent) > len(top) and len(below) > 1}
    splits = {named.get(name) for name in branching}
    held = Counter(below for name in named.keys() & branching for below in children[(*top, name)])
    if any(count > 1 and not split_named(name)[0] for name, count in held.items()):
        return {name: split for name, split in named.items() if (*top, name) in children} | paired_splits(names)
    if "train" in splits and None not in splits and (len(splits) > 1 or len(named) == len(names)):
        return named
    paired = paired_splits(names)
    return {name: split for name, split in named.items() if name in paired or (paired and (*top, name) in children)}


def _children(paths: Iterable[FolderPath]) -> dict[FolderPath, set[str]]:
    children = defaultdict(set)
    for path in paths:
        for depth, name in enumerate(path):
            children[path[:depth]].add(name)
    return dict(children)


def _top_folder(paths: Iterable[FolderPath]) -> FolderPath:
    """The folders that hold all the others, as the one does that an archive unpacks to."""
    return common_start(filter(None, paths))
