"""Reading a tree from the files that people have. docs/trees.md describes the formats and options."""

import inspect
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bilt_mm.hierarchy.describe import printable, shown_path
from bilt_mm.hierarchy.readers import plausibility, selection
from bilt_mm.hierarchy.readers.aircraft import read_aircraft
from bilt_mm.hierarchy.readers.detect import detect_format
from bilt_mm.hierarchy.readers.doubts import Doubt, Options, settle
from bilt_mm.hierarchy.readers.edges import read_edges
from bilt_mm.hierarchy.readers.folders import read_folders
from bilt_mm.hierarchy.readers.graph import Graph
from bilt_mm.hierarchy.readers.inaturalist import read_categories, read_folder_names
from bilt_mm.hierarchy.readers.names import NamesOption, read_names
from bilt_mm.hierarchy.readers.nested import read_json, read_yaml
from bilt_mm.hierarchy.readers.newick_trees import read_newick
from bilt_mm.hierarchy.readers.outline import read_outline
from bilt_mm.hierarchy.readers.path_lines import read_path_lines
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.readers.table import read_table, tree_of_rows
from bilt_mm.hierarchy.readers.xml_trees import read_xml
from bilt_mm.hierarchy.tree import Hierarchy

__all__ = ["FORMATS", "TreeFile", "read_hierarchy", "read_tree_file"]

FORMATS: dict[str, Callable[..., Hierarchy | Graph]] = {
    "table": read_table,
    "paths": read_path_lines,
    "edges": read_edges,
    "json": read_json,
    "yaml": read_yaml,
    "outline": read_outline,
    "xml": read_xml,
    "newick": read_newick,
    "folders": read_folders,
    "inat2019": read_categories,
    "inat2021": read_folder_names,
    "fgvc_aircraft": read_aircraft,
}
"""Each format's reader, whose keyword-only parameters are the format's own options."""

_SHOWN_PATHS = 3


@dataclass(frozen=True)
class TreeFile:
    """A tree, and how it was read.

    Attributes:
        notes: What the reader decided, by topic.
    """

    tree: Hierarchy
    path: Path
    format: str
    notes: dict[str, str]

    def describe(self) -> str:
        """A few lines for the user to check: the reader's decisions, and the first classes."""
        lines = [f"{self.path} was read with format={self.format!r}"]
        lines += [f"  {topic}: {printable(note)}" for topic, note in self.notes.items()]
        first = range(min(_SHOWN_PATHS, self.tree.num_classes))
        return "\n".join([*lines, *(f"  class {leaf}: {shown_path(self.tree, leaf)}" for leaf in first)])


def read_hierarchy(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    encoding: str = "utf-8-sig",
    classes: selection.ClassesOption | None = None,
    first_classes: int | None = None,
    names: NamesOption | None = None,
    multiple_parents: str | None = None,
    level_names: Sequence[str] | None = None,
    sheet: str | None = None,
    check_names: bool = True,
    **options: Any,
) -> Hierarchy:
    """Read a tree from a file or a folder.

    Args:
        path: The file or folder.
        format: One of ``FORMATS``; recognised by default.
        encoding: That of every text file read.
        classes: The classes to keep, in index order: a list, a file of one a line, or a folder of folders.
        first_classes: Keep only so many classes, from the start of that order.
        names: Readable names by id: a file or a mapping. The ids become aliases.
        multiple_parents: The parent that a node with several keeps: "first", "deepest" or "shallowest".
        level_names: A name for each level.
        sheet: The sheet of a workbook in which several hold data.
        check_names: Refuse names that cannot be meant, such as markup, and warn of a group with two parents.
        **options: The format's own options.

    Raises:
        HierarchyError: The file is unreadable or ambiguous, or an option does not fit it.
    """
    return read_tree_file(
        path,
        format=format,
        encoding=encoding,
        classes=classes,
        first_classes=first_classes,
        names=names,
        multiple_parents=multiple_parents,
        level_names=level_names,
        sheet=sheet,
        check_names=check_names,
        **options,
    ).tree


def read_tree_file(path: str | os.PathLike[str], **options: Any) -> TreeFile:
    """Read a tree with the options of :func:`read_hierarchy`, and keep a record of how."""
    given = {name: value for name, value in options.items() if value is not None}
    try:
        return _attempt(path, given)
    except Doubt as doubt:
        # A trial is about how the file is read. A class that the tree lacks must not rule out the right reading.
        basic = {
            name: value for name, value in given.items() if name not in ("classes", "first_classes", "level_names")
        }
        choice = settle(
            doubt, lambda choice: _attempt(path, {"multiple_parents": "first", **basic, **choice}, True).tree
        )
    return _attempt(path, {**given, **choice})


def _attempt(path: str | os.PathLike[str], options: Options, is_trial: bool = False) -> TreeFile:
    source = Source(path, options.get("encoding", "utf-8-sig"), options.get("sheet"))
    source.is_trial = is_trial
    # `fit` and `init` store their trees so, and every run of their configs reads them.
    if source.suffix == ".json" and source.text.startswith('{"format_version"'):
        stored = Hierarchy.from_dict(json.loads(source.text))
        tree = _selected(source, stored, *map(options.get, ("classes", "first_classes", "names", "multiple_parents")))
        return TreeFile(_with_level_names(source, tree, options.get("level_names")), source.path, "json", source.notes)
    format, read = _read(source, options)
    source.notes["class order"] = source.notes.pop("class order", "as written")
    # Folders are named as they are, and cannot be misread.
    checked = options.get("check_names", True) and not source.path.is_dir()
    if checked and isinstance(read, Hierarchy):
        levels_are_given = not {"format", "columns", "separator", "children_key"}.isdisjoint(options)
        plausibility.refuse_implausible(source, read, format, levels_are_given)
        if not levels_are_given:
            plausibility.warn_of_doubtful_classes(source, read)
    tree = _selected(source, read, *map(options.get, ("classes", "first_classes", "names", "multiple_parents")))
    if checked and isinstance(read, Graph):
        plausibility.refuse_implausible(source, tree, format, levels_are_given=True)
    # Nodes that have ids are told apart by them.
    if options.get("check_names", True) and isinstance(read, Hierarchy):
        plausibility.warn_of_second_parent(source, read if "names" in options else tree)
    return TreeFile(_with_level_names(source, tree, options.get("level_names")), source.path, format, source.notes)


def _selected(
    source: Source,
    read: Hierarchy | Graph,
    classes: selection.ClassesOption | None,
    first_classes: int | None,
    names: NamesOption | None,
    multiple_parents: str | None,
) -> Hierarchy:
    ids = set(read.parents if isinstance(read, Graph) else read.names)
    readable = {} if names is None else read_names(names, source.encoding)
    if names is not None and ids.isdisjoint(readable):
        raise source.error("names= names none of the nodes. Each of its lines must hold an id, then a name.")

    keys = None if classes is None else selection.list_classes(source, classes, ids)
    if first_classes is not None:
        if keys is None:
            keys = list(read.leaves if isinstance(read, Graph) else map(read.path, range(read.num_classes)))
        if type(first_classes) is not int or not 0 < first_classes <= len(keys):
            raise source.error(f"first_classes={first_classes!r} must be a number from 1 to {len(keys):,}.")
        keys = keys[:first_classes]

    if classes is not None:
        source.notes["class order"] = "that of classes="
    if isinstance(read, Graph):
        read.names.update(readable)
        return selection.from_graph(read, keys, multiple_parents)
    tree = selection.with_names(read, readable)
    return tree if keys is None else selection.pruned(source, tree, keys)


def _with_level_names(source: Source, tree: Hierarchy, level_names: Sequence[str] | None) -> Hierarchy:
    if level_names is None:
        return tree
    if not isinstance(level_names, list | tuple) or not len(level_names) == len(set(level_names)) == tree.depth:
        raise source.error(f"level_names= must list {tree.depth} different names, one for each level.")
    return Hierarchy(tree.parents, tree.names, tree.num_classes, tree.aliases, list(map(str, level_names)))


def _read(source: Source, given: Options) -> tuple[str, Hierarchy | Graph]:
    common = _options_of(read_hierarchy)
    format, options = given.get("format"), {name: value for name, value in given.items() if name not in common}
    known = dict.fromkeys([*common, *(name for reader in FORMATS.values() for name in _options_of(reader))])
    if unknown := [name for name in options if name not in known]:
        raise source.error(f"There is no option {unknown[0]}=. The options are {', '.join(known)}.")
    if format not in (None, *FORMATS):
        raise source.error(f"There is no format={format!r}. The formats are {', '.join(FORMATS)}.")
    if type(max_levels := options.get("max_levels", 1)) is not int or max_levels < 1:
        raise source.error(f"max_levels={max_levels!r} must be a number from 1.")
    format = format or detect_format(source, options)
    own = _options_of(FORMATS[format])
    if foreign := [name for name in options if name not in own]:
        raise source.error(
            f"The file is read with format={format!r}, which has no option {foreign[0]}=. Its options are "
            f"{', '.join([*own, *common])}."
        )
    return format, FORMATS[format](source, **options)


def _options_of(reader: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(reader).parameters.values()
    own = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    if reader in (read_json, read_yaml):
        return [*own, "direction", *_options_of(tree_of_rows)]
    return list(dict.fromkeys(own + _options_of(tree_of_rows))) if reader is read_table else own


Hierarchy._read = read_hierarchy
