"""Working out where a project's photos and labels are, and its tree."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bilt_mm.datasets import HierarchicalDataset, LabelTableDataset, NestedFolderDataset
from bilt_mm.errors import InputError
from bilt_mm.hierarchy import ClassKey, Hierarchy, as_hierarchy
from bilt_mm.hierarchy.builtin import BUILTIN_TREES
from bilt_mm.hierarchy.describe import shown_path
from bilt_mm.hierarchy.matching import candidates
from bilt_mm.hierarchy.readers.source import natural_order
from bilt_mm.hierarchy.spec import read_spec
from bilt_mm.messages import escaped
from bilt_mm.photos.class_folders import BY_FOLDER, FolderPath, class_in_name, classes_of, without_occasions
from bilt_mm.photos.label_table import LabelTable, read_label_table
from bilt_mm.photos.layout import find_layout, splits_within
from bilt_mm.photos.listing import image_folders

SPLITS = ("train", "val", "calibration", "test")
# MMEngine takes a second to format a list of this many paths, each time that it saves a checkpoint.
_MOST_LISTED = 200


@dataclass
class Sources:
    """The data set of each split that the user has made, and the tree.

    Attributes:
        configs: Each data set's config. Where it has a ``hierarchy``, that is the project's.
        folders: The folder of each.
        spec: The config's ``hierarchy``.
        tree: The tree that it gives.
        notes: How the files were read, and what was left out.
        table: The label table, if there is one.
        taxonomy: If classes are set aside: the whole tree, which the data sets go by.
        taxonomy_spec: Its config.
        unseen: For "calibration" and for "test": the classes outside ``tree`` that each split gives it.
        unseen_pictures: The number of their pictures.
        unseen_notes: The same in words.
    """

    configs: dict[str, dict[str, Any]] = field(default_factory=dict)
    folders: dict[str, Path] = field(default_factory=dict)
    spec: Any = None
    tree: Any = None
    notes: list[str] = field(default_factory=list)
    table: LabelTable | None = None
    taxonomy: Hierarchy | None = None
    taxonomy_spec: Any = None
    unseen: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    unseen_pictures: int = 0
    unseen_notes: list[str] = field(default_factory=list)

    def build(self, split: str) -> Any:
        """The data set of a split, without the classes that are set aside."""
        whole = self.build_whole(split)
        if self.taxonomy is None:
            return whole
        return HierarchicalDataset(whole, self.tree, taxonomy=self.taxonomy, drop_missing=True)

    def build_whole(self, split: str) -> Any:
        """The data set of a split."""
        tree: Any = self.taxonomy or self.tree
        options = {key: tree if key == "hierarchy" else value for key, value in self.configs[split].items()}
        if options.pop("type") == "LabelTableDataset":
            return LabelTableDataset(table=self.table, **options)
        return NestedFolderDataset(serialize_data=False, **options)


def find_sources(
    photos: Path,
    tree_file: str | None,
    tree_options: Mapping[str, Any],
    labels: str | None = None,
    label_options: Mapping[str, Any] | None = None,
    group_by: str | int | None = None,
) -> Sources:
    """Find the splits, and label each by the table if that has rows for it, and else by its folders or file names."""
    sources = Sources()
    if tree_file and not (labels and os.path.realpath(tree_file) == os.path.realpath(labels)):
        sources.spec = {"file": tree_file, **tree_options} if tree_options else tree_file
        sources.tree, reading = read_spec(sources.spec)
        sources.notes += [reading] * bool(reading)
    table = None
    if labels:
        column = None if group_by in BY_FOLDER else group_by
        table = sources.table = read_label_table(labels, photos, sources.tree, column, **(label_options or {}))
        in_table = dict(type="LabelTableDataset", data_root=str(photos), labels=labels, table_options=table.options)
    elif label_options or group_by not in (None, *BY_FOLDER):
        raise InputError("Columns belong to a table: give --labels FILE, or group with --group-by folder.")

    paths: dict[str, list[FolderPath]] = {}
    if table and any(table.splits):
        for split in (split for split in SPLITS if split in table.splits):
            sources.configs[split], sources.folders[split] = dict(in_table, split=split), photos
    else:
        layout = find_layout(photos)
        for split, folder in layout.folders.items():
            start = f"{folder.relative_to(photos).as_posix()}/".removeprefix("./")
            if table and any(file.startswith(start) for file in table.files):
                sources.configs[split] = dict(in_table, **({"folder": start[:-1]} if start else {}))
            elif found := _class_paths(folder, sources.tree, is_needed=split == "train"):
                sources.configs[split], paths[split] = dict(type="NestedFolderDataset", data_root=str(folder)), found
            else:
                layout.unlabelled.append(folder)
                continue
            sources.folders[split] = folder
        sources.notes += [
            f"{escaped(str(folder))} has no class folders, so it is left out. `bilt-mm predict` can label it."
            for folder in layout.unlabelled
        ]
    if "train" not in sources.configs:
        raise InputError(f"{labels} has no row of the split 'train'.")
    if table:
        # Pictures that their folders label, or that are to be predicted, need no row.
        elsewhere = tuple(f"{sources.folders[split].relative_to(photos).as_posix()}/" for split in paths)
        rowless = table.left_out["picture(s) without a row"]
        rowless[:] = [file for file in rowless if not file.startswith(elsewhere)]
        sources.notes += [table.reading, *(f"  {line}" for line in table.describe_left_out())]
    if sources.tree is None:
        _derive_tree(sources, paths, group_by, tree_options)
    for split, config in sources.configs.items():
        if split not in paths or _needs_tree(paths[split], sources.tree):
            config["hierarchy"] = sources.spec
        if group_by is not None:
            config["group_by"] = group_by
    return sources


def cut_down(sources: Sources, leaves: Sequence[int]) -> None:
    """Keep only these leaves of the tree."""
    tree = sources.tree
    is_builtin = isinstance(sources.spec, str) and sources.spec in BUILTIN_TREES
    if is_builtin and sources.taxonomy is None:
        return
    if is_builtin or (isinstance(sources.spec, Mapping) and "paths" in sources.spec):
        sources.spec = _written_out([tree.path(leaf) for leaf in leaves], tree.level_names)
    else:
        repeated = Counter(tree.names)
        classes: Any = [
            tree.names[leaf] if repeated[tree.names[leaf]] == 1 else list(tree.path(leaf)) for leaf in leaves
        ]
        train = sources.configs["train"]
        if "hierarchy" not in train and len(leaves) == len(sources.build_whole("train").CLASSES):
            classes = train["data_root"]
        sources.spec = {
            **(sources.spec if isinstance(sources.spec, Mapping) else {"file": sources.spec}),
            "classes": classes,
        }
    sources.tree = as_hierarchy(sources.spec)


def _class_paths(folder: Path, tree: Hierarchy | None, is_needed: bool) -> list[FolderPath]:
    """The folders that hold pictures, or the empty path for pictures that their names label. Empty if neither do."""
    found = {inner.relative_to(folder).parts: files for inner, files in image_folders(folder)}
    if inner := splits_within(list(found)):
        raise InputError(
            f"{folder / inner[0]} and {folder / inner[1]} look like splits, and would become classes. Put the splits "
            "at the top, each with the class folders in it."
        )
    if any(map(without_occasions, found)):
        return list(found)
    names = list({class_in_name(file) for files in found.values() for file in files})
    if tree is not None and 2 * sum(map(bool, candidates(tree, names))) > len(names):
        return [()]
    if is_needed:
        raise InputError(
            f"{folder} has no class folders{'' if found else ', and no pictures'}. Sort the pictures into a folder for "
            "each class; or give a table with a row for each, as --labels FILE; or, if their names start with their "
            "class, give a --tree that lists the classes. Boxes for a detector are not read."
        )
    return []


def _derive_tree(
    sources: Sources, folders: dict[str, list[FolderPath]], group_by: Any, options: Mapping[str, Any]
) -> None:
    """The tree is the nesting of the training set's folders, or of its labels."""
    table, level_names = sources.table, None
    if "train" in folders:
        classes = [without_occasions(path) for path in folders["train"]]
        if group_by in BY_FOLDER:
            classes = [
                kept[:-1] or kept if kept[-1:] == path[-1:] else kept
                for kept, path in zip(classes, folders["train"], strict=True)
            ]
        if classes == folders["train"]:
            sources.spec = {"file": str(sources.folders["train"]), **options}
            sources.tree, reading = read_spec(sources.spec)
            sources.notes += [reading, *_note_on_places(sources.tree)]
            return
        origin = "the training folders, without those of dates, groups and the like"
    else:
        assert table is not None
        origin, config = "the training labels", sources.configs["train"]
        rows = zip(table.files, table.labels, table.splits, strict=True)
        start = f"{config['folder']}/" if "folder" in config else ""
        classes = list({label for file, label, split in rows if file.startswith(start) and split in ("", "train")})
        level_names = [str(name) for name in table.options.get("label_columns", ()) if isinstance(name, str)]
    classes = sorted(set(filter(None, classes)), key=lambda path: list(map(natural_order, path)))
    if table and table.tree and "train" not in folders:
        classes, level_names = list(map(table.tree.path, range(table.tree.num_classes))), table.tree.level_names
    elif "train" not in folders:
        classes = _unpadded(classes)
    sources.spec = _written_out(classes, level_names)
    sources.tree = tree = as_hierarchy(sources.spec)
    first = [f"  class {leaf}: {shown_path(tree, leaf)}" for leaf in range(min(3, tree.num_classes))]
    sources.notes += [f"The tree is made of {origin}", *first]


def _unpadded(paths: list[FolderPath]) -> list[FolderPath]:
    """Tables pad a shallow class by repeating its name, where folders would stop."""
    tree = Hierarchy.from_paths(paths)
    kept = []
    for node in range(tree.num_classes):
        while (
            (parent := tree.parents[node]) != tree.root
            and tree.leaf_counts[parent] == 1
            and tree.names[parent] == tree.names[node]
        ):
            node = parent
        kept.append(tree.path(node))
    return kept


def _written_out(paths: Sequence[FolderPath], level_names: Sequence[str] | None) -> dict[str, Any]:
    listed = [list(path) for path in paths]
    names = {"level_names": list(level_names)} if level_names and len(level_names) > 1 else {}
    return {"paths": listed if len(listed) <= _MOST_LISTED else json.dumps(listed, ensure_ascii=False), **names}


def _needs_tree(paths: list[FolderPath], tree: Hierarchy) -> bool:
    """Whether some folders are no classes of their own, so that the data set must be told where the classes end."""
    keys: list[ClassKey] = [path for path in paths if path]
    nodes = [found[0] for found in candidates(tree, keys) if found]
    return len(set(nodes)) < len(paths) and (len(keys) < len(paths) or classes_of(paths, tree) != paths)


def _note_on_places(tree: Hierarchy) -> list[str]:
    if tree.depth < 2 or 2 * len(set(tree.classes)) > tree.num_classes:
        return []
    name = Counter(tree.classes).most_common(1)[0][0]
    return [
        f"Note: folders such as {name!r} recur, and each is taken for a class of its own. If they are places or "
        "cameras, give --group-by folder. If the folders above them are, give a --tree that lists the classes."
    ]
