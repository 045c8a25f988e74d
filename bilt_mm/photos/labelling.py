"""One survey of the user's folders and tables, which gives the Manifest and the taxonomy."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bilt_mm.errors import InputError
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.matching import candidates, typing_slips
from bilt_mm.hierarchy.spec import read_spec
from bilt_mm.messages import listed, shell_words
from bilt_mm.photos import class_folders, class_names
from bilt_mm.photos.class_folders import BY_FOLDER
from bilt_mm.photos.label_exports import PACKAGE
from bilt_mm.photos.listing import FolderPath, common_start, describe_others
from bilt_mm.photos.manifest import Label, Manifest
from bilt_mm.photos.picture_index import Folder, PictureIndex
from bilt_mm.photos.table_labels import BLANK, NO_ROW, PREDICTED, LabelFile, LabelTable, read_label_table

NO_LABEL, BESIDE_SPLITS = "in no class folder", "beside the folders of the splits"
_INATURALIST_FOLDER = re.compile(r"\d{5}(_[^_]*){6}_.+")


@dataclass(frozen=True)
class PhotoOptions:
    """Where the pictures, their labels and the tree are. The attributes are the flags of ``fit``."""

    photos: Sequence[str]
    labels: Sequence[str] = ()
    label_options: Mapping[str, Any] = field(default_factory=dict)
    tree: str | None = None
    tree_options: Mapping[str, Any] = field(default_factory=dict)
    group_by: str | int | None = None
    rename: Mapping[str, str] = field(default_factory=dict)


@dataclass
class LabelledPhotos:
    """All that the user has given.

    Attributes:
        manifest: Every picture, in the user's own split if it has one. Its labels are paths in the taxonomy.
        taxonomy: The user's whole tree, or else the one that the training labels span.
        notes: How the files were read, in lines.
    """

    manifest: Manifest
    taxonomy: Hierarchy
    notes: list[str]


class NoLabelsError(InputError):
    """No picture has a label."""


def read_photos(options: PhotoOptions, allow_unseen: bool = False) -> LabelledPhotos:
    """Find the pictures, label them, match the labels to the tree, and read each labelled picture for its id.

    With ``allow_unseen``, a label that the taxonomy lacks stays as it is.
    """
    pictures, taxonomy = PictureIndex(options.photos), None
    notes: list[str] = []
    if options.tree and os.path.realpath(options.tree) not in map(os.path.realpath, options.labels):
        taxonomy = _read_tree(options.tree, options, notes)
    tables = _read_tables(options, pictures, taxonomy)
    notes += [line for table in tables for line in (*table.reading, *table.describe_strays())]

    manifest, parts = _split_by_folders(pictures)
    by_folders = _parts_labelled_by_folders(options, parts, tables)
    manifest = manifest.updated(np.flatnonzero(manifest.is_used), left_out=NO_ROW)
    if taxonomy is None and not tables and (folder := _folder_to_read_as_tree(options, parts)):
        taxonomy = _read_tree(str(folder), options, notes)
    manifest, sources = _labelled_by_folders(manifest, by_folders, options, taxonomy, notes)
    for table in tables:
        manifest = _corrected(manifest, table, options.rename)
    if not manifest.is_used.any():
        found = "no class folders" if len(manifest) else "no pictures"
        if len(manifest) and len(pictures.roots) > 1:
            found += ". If these are the classes, give the folder that holds them"
        raise NoLabelsError(
            f"{listed(map(str, pictures.roots))} has {found}. Sort the pictures into a folder for each class; or give "
            "a table with a row for each, as --labels FILE; or, if their names start with their class, give a --tree "
            "that lists the classes. Boxes for a detector are not read."
        )
    manifest = _grouped(manifest, options.group_by, pictures, parts, tables)
    manifest, taxonomy = _in_taxonomy(manifest, taxonomy, sources, tables, options, allow_unseen, notes)
    if pictures.others:
        notes.append(describe_others(pictures.others))
    return LabelledPhotos(manifest.examined(), taxonomy, notes)


@dataclass
class _Part:
    """The folders of one split under one of the user's folders, each with its path below that split's."""

    root: Path
    split: str
    folders: list[tuple[Folder, FolderPath]] = field(default_factory=list)


def _read_tree(file: str, options: PhotoOptions, notes: list[str]) -> Hierarchy:
    spec = {"file": file, **options.tree_options} if options.tree_options else file
    tree, reading = read_spec(spec, "--tree-options")
    notes += reading.splitlines()
    return tree


def _is_class_folders(path: str) -> bool:
    return os.path.isdir(path) and not os.path.exists(os.path.join(path, PACKAGE))


def _read_tables(options: PhotoOptions, pictures: PictureIndex, tree: Hierarchy | None) -> list[LabelTable]:
    """An option that starts with ``2:`` is for the second of ``--labels`` alone."""
    paths = {f"{number}:": path for number, path in enumerate(options.labels, start=1) if not _is_class_folders(path)}
    group_by = None if options.group_by in BY_FOLDER else options.group_by
    if not paths and (options.label_options or group_by is not None):
        raise InputError("Columns belong to a table: give --labels FILE, or group with --group-by folder.")
    splits, tables = class_folders.paired_splits(Path(path).stem for path in paths.values()), []
    for scope, path in paths.items():
        given = sorted(options.label_options.items(), key=lambda pair: ":" in pair[0])
        own = {key.removeprefix(scope): value for key, value in given if key.startswith(scope) or key[:2] not in paths}
        file = LabelFile(path, own, "--label-options", scope if len(paths) > 1 else "")
        table = read_label_table(file, pictures, tree, group_by)
        split = splits.get(Path(path).stem)
        if split and not any(table.manifest.splits) and "split_column" not in own:
            table.manifest = table.manifest.updated(table.manifest.is_used, splits=split)
            table.reading.append(f"  split: {split}, by the file's name")
        tables.append(table)
    return tables


def _split_by_folders(pictures: PictureIndex) -> tuple[Manifest, list[_Part]]:
    manifest = Manifest.of(pictures.files)
    parts: list[_Part] = []
    splits_of_roots = class_folders.paired_splits(root.resolve().name for root in pictures.roots)
    for root in pictures.roots:
        folders = [folder for folder in pictures.folders if folder.root == root]
        found = class_folders.find_splits([folder.path for folder in folders])
        by_split: dict[str, _Part] = {}
        for folder in folders:
            split, path = found[folder.path]
            if path is None:
                manifest.left_out[folder.rows] = BESIDE_SPLITS
            else:
                split = manifest.splits[folder.rows] = split or splits_of_roots.get(root.resolve().name, "")
                by_split.setdefault(split, _Part(root, split)).folders.append((folder, path))
        parts += by_split.values()
    return manifest, parts


def _parts_labelled_by_folders(options: PhotoOptions, parts: list[_Part], tables: list[LabelTable]) -> list[_Part]:
    """Those for which no table has a row, and those whose folder is itself given as labels."""
    given = {Path(path).resolve() for path in options.labels if _is_class_folders(path)}
    if unknown := given - {part.root.resolve() for part in parts}:
        raise InputError(
            f"--labels takes a table, or one of the PHOTOS folders for its class folders: not {min(unknown)}."
        )

    def has_rows(part: _Part) -> bool:
        return any(
            (table.manifest.left_out[folder.rows] != NO_ROW).any() for table in tables for folder, _ in part.folders
        )

    return [part for part in parts if part.root.resolve() in given or not has_rows(part)]


def _folder_to_read_as_tree(options: PhotoOptions, parts: list[_Part]) -> Path | None:
    """The training folder, if the options are for it, or if its folders' names hold their whole lineage."""
    part = next((part for part in parts if part.split in ("", "train")), None)
    if part and (
        options.tree_options or all(path and _INATURALIST_FOLDER.fullmatch(path[-1]) for _, path in part.folders)
    ):
        return part.root.joinpath(*common_start(folder.path[:-1] for folder, _ in part.folders))
    return None


def _labelled_by_folders(
    manifest: Manifest, parts: list[_Part], options: PhotoOptions, tree: Hierarchy | None, notes: list[str]
) -> tuple[Manifest, list[set[Label]]]:
    """Also gives the labels of each part."""
    labels, left_out = manifest.labels.copy(), manifest.left_out.copy()
    renamed = {path: class_names.renamed_label(path, options.rename) for part in parts for _, path in part.folders}
    paths: dict[Path, list[FolderPath]] = defaultdict(list)
    for part in parts:
        paths[part.root] += [renamed[path] for _, path in part.folders]
    classes, no_classes = {}, set()
    for root, own in paths.items():
        elsewhere = [path for other in paths if other != root for path in paths[other]]
        classes[root] = class_folders.class_paths(
            own, class_folders.wrapping_depth(own, elsewhere), options.group_by in BY_FOLDER
        )
        if tree is None:
            no_classes |= {name for path, label in classes[root].items() for name in path if name not in label}
        else:
            classes[root] = class_folders.classes_in_tree(classes[root], tree)
    if no_classes:
        notes.append(f"Folders that are not taken for classes: {listed(sorted(no_classes), 10)}")

    sources = []
    for part in parts:
        found = {row: classes[part.root][renamed[path]] for folder, path in part.folders for row in _span(folder.rows)}
        if tree is not None:
            names = {row: class_folders.class_in_name(manifest.files[row]) for row, label in found.items() if not label}
            distinct = list(set(names.values()))
            if 2 * sum(map(bool, candidates(tree, distinct))) > len(distinct):
                found |= {row: class_names.renamed_label((name,), options.rename) for row, name in names.items()}
        for row, label in found.items():
            labels[row], left_out[row] = label, "" if label else NO_ROW if options.labels else NO_LABEL
        sources.append(set(found.values()) - {()})
        if sources[-1] and options.labels:
            notes.append(f"The {part.split or 'pictures'} in {part.root}: labelled by their folders")
    return replace(manifest, labels=labels, left_out=left_out), sources


def _span(rows: slice) -> range:
    return range(rows.start, rows.stop)


def _corrected(manifest: Manifest, table: LabelTable, rename: Mapping[str, str]) -> Manifest:
    """With what a table says. Where it has no label, split or group for a picture, the earlier one stays."""
    new = table.manifest.relabelled(
        {label: class_names.renamed_label(label, rename) for label in set(table.manifest.labels)}
    )
    new = new.updated(new.is_used & ~new.labels.astype(bool), left_out=BLANK)
    says_little = (table.manifest.left_out == BLANK) | (new.left_out == PREDICTED)
    rows = (new.left_out != NO_ROW) & ~(says_little & manifest.is_used)
    manifest = manifest.updated(rows, labels=new.labels[rows], left_out=new.left_out[rows])
    manifest = manifest.updated(new.splits != "", splits=new.splits[new.splits != ""])
    return manifest.updated(new.groups != "", groups=new.groups[new.groups != ""])


def _grouped(
    manifest: Manifest, group_by: str | int | None, pictures: PictureIndex, parts: list[_Part], tables: list[LabelTable]
) -> Manifest:
    """A picture that is given no group is one of its own."""
    if group_by is None:
        return manifest
    groups = manifest.groups.copy()
    if group_by in BY_FOLDER:
        holders = [(folder, folder.path if tables else path) for part in parts for folder, path in part.folders]
        if len(pictures.roots) > 1:
            holders = [(folder, path or (folder.root.resolve().name,)) for folder, path in holders]
        is_training = manifest.is_used & ((manifest.splits == "") | (manifest.splits == "train"))
        pairs = {
            (label, path[-1:])
            for folder, path in holders
            for label in manifest.labels[folder.rows][is_training[folder.rows]]
        }
        # Names that recur in several classes are those of places, if there are enough of them for three splits.
        by_name = 3 <= len({name for _, name in pairs}) < len(pairs)
        for folder, path in holders:
            groups[folder.rows] = class_folders.folder_group(path, "folder name" if by_name else str(group_by))
    else:
        is_covered = np.logical_or.reduce([table.manifest.left_out != NO_ROW for table in tables if table.has_groups])
        if (lacking := np.flatnonzero(manifest.is_used & ~is_covered)).size:
            raise InputError(
                f"No table has a column {group_by!r} for {manifest.files[lacking[0]]}. Name one of the headings, or a "
                f"position from 0, or give {shell_words(['--group-by', 'folder'])}.\n"
                + "\n".join(line for table in tables for line in table.reading)
            )
    for folder in pictures.folders:
        for row in np.flatnonzero((groups[folder.rows] == "") & manifest.is_used[folder.rows]) + folder.rows.start:
            groups[row] = "/".join((*folder.path, os.path.basename(manifest.files[row])))
    return replace(manifest, groups=groups)


def _in_taxonomy(
    manifest: Manifest,
    taxonomy: Hierarchy | None,
    folder_labels: list[set[Label]],
    tables: list[LabelTable],
    options: PhotoOptions,
    allow_unseen: bool,
    notes: list[str],
) -> tuple[Manifest, Hierarchy]:
    """The Manifest with each label as its path in the taxonomy, which is made of the labels if there is none."""
    counts = manifest.label_counts()
    aliases = {label: names for table in tables for label, names in table.aliases.items()}
    is_given = taxonomy is not None
    if taxonomy is None and len(tables) == 1 and not (any(folder_labels) or options.rename):
        taxonomy = tables[0].tree
    exact = {}
    if taxonomy is not None:
        of_folders = counts.keys() & set().union(*folder_labels)
        exact = class_names.matched(counts.keys() - of_folders, taxonomy, aliases)
        exact |= class_names.matched(of_folders, taxonomy, are_paths=True)
    usual = class_names.usual_spellings(counts, folder_labels) | exact
    if respelt := {
        f"{old!r} as {new!r}"
        for label in counts.keys() - exact
        for old, new in zip(label, usual[label], strict=True)
        if old != new
    }:
        notes.append(f"Read {listed(sorted(respelt), 10)}")
    manifest = manifest.relabelled(usual)

    if taxonomy is None:
        manifest = manifest.relabelled(class_names.completed(manifest.label_counts(), folder_labels))
        training = manifest[(manifest.splits == "") | (manifest.splits == "train")].label_counts()
        if not training:
            raise InputError("No labelled picture is in the split 'train'.")
        class_names.refuse_slips(training, options.rename.values())
        level_names = max((table.level_names for table in tables), key=len, default=[])
        class_names.refuse_two_places(training, level_names)
        taxonomy = class_names.tree_of(training, aliases, level_names)

    labels = manifest.label_counts()
    paths = class_names.matched(labels, taxonomy, aliases, are_paths=True)
    _refuse_missing([label for label in labels if label not in paths], taxonomy, is_given, allow_unseen)
    return manifest.relabelled(paths), taxonomy


def _refuse_missing(labels: list[Label], taxonomy: Hierarchy, is_given: bool, allow_unseen: bool) -> None:
    remedy = "Add them to the tree, or correct them." if is_given else "Correct them, or give a --tree that lists them."
    if allow_unseen:
        slips = typing_slips([label[-1] for label in labels], taxonomy.names[:-1])
        meant = {label: (*label[:-1], slips[label[-1]]) for label in labels if label[-1] in slips}
        labels = [label for label, nodes in zip(meant, candidates(taxonomy, [*meant.values()]), strict=True) if nodes]
        remedy = f"They look like typing slips, and would be taken for unseen classes. {remedy}"
    class_names.refuse_missing(labels, taxonomy, "the tree" if is_given else "the training set", remedy)
