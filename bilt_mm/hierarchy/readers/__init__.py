"""Reading a tree from the files that people have. docs/trees.md describes the formats and options."""

import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any

from bilt_mm.hierarchy.readers import selection
from bilt_mm.hierarchy.readers.aircraft import read_aircraft
from bilt_mm.hierarchy.readers.detect import detect_format
from bilt_mm.hierarchy.readers.edges import read_edges
from bilt_mm.hierarchy.readers.folders import read_folders
from bilt_mm.hierarchy.readers.graph import Graph
from bilt_mm.hierarchy.readers.inaturalist import read_categories, read_folder_names
from bilt_mm.hierarchy.readers.names import NamesOption, read_names
from bilt_mm.hierarchy.readers.nested import read_json, read_yaml
from bilt_mm.hierarchy.readers.path_lines import read_path_lines
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.readers.table import read_table
from bilt_mm.hierarchy.tree import Hierarchy

__all__ = ["FORMATS", "read_hierarchy"]

FORMATS: dict[str, Callable[..., Hierarchy | Graph]] = {
    "table": read_table,
    "paths": read_path_lines,
    "edges": read_edges,
    "json": read_json,
    "yaml": read_yaml,
    "folders": read_folders,
    "inat2019": read_categories,
    "inat2021": read_folder_names,
    "fgvc_aircraft": read_aircraft,
}
"""Each format's reader, whose keyword-only parameters are the format's own options."""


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
        **options: The format's own options.

    Raises:
        HierarchyError: The file is unreadable or ambiguous, or an option does not fit it.
    """
    source = Source(path, encoding)
    read = _read(source, format, {key: value for key, value in options.items() if value is not None})
    ids = set(read.parents if isinstance(read, Graph) else read.names)
    readable = {} if names is None else read_names(names, encoding)
    if names is not None and ids.isdisjoint(readable):
        raise source.error("names= names none of the nodes. Each of its lines must hold an id, then a name.")

    keys = None if classes is None else selection.list_classes(source, classes, ids)
    if first_classes is not None:
        if keys is None:
            keys = list(read.leaves if isinstance(read, Graph) else map(read.path, range(read.num_classes)))
        if type(first_classes) is not int or not 0 < first_classes <= len(keys):
            raise source.error(f"first_classes={first_classes!r} must be a number from 1 to {len(keys):,}.")
        keys = keys[:first_classes]

    if isinstance(read, Graph):
        read.names.update(readable)
        tree = selection.from_graph(read, keys, multiple_parents)
    else:
        tree = selection.with_names(read, readable)
        tree = tree if keys is None else selection.pruned(source, tree, keys)

    if level_names is None:
        return tree
    if not isinstance(level_names, list | tuple) or not len(level_names) == len(set(level_names)) == tree.depth:
        raise source.error(f"level_names= must list {tree.depth} different names, one for each level.")
    return Hierarchy(tree.parents, tree.names, tree.num_classes, tree.aliases, list(map(str, level_names)))


def _read(source: Source, format: str | None, options: dict[str, Any]) -> Hierarchy | Graph:
    common = _options_of(read_hierarchy)
    known = dict.fromkeys([*common, *(name for reader in FORMATS.values() for name in _options_of(reader))])
    if unknown := [name for name in options if name not in known]:
        raise source.error(f"There is no option {unknown[0]}=. The options are {', '.join(known)}.")
    if format not in (None, *FORMATS):
        raise source.error(f"There is no format={format!r}. The formats are {', '.join(FORMATS)}.")
    format = format or detect_format(source, options)
    own = _options_of(FORMATS[format])
    if foreign := [name for name in options if name not in own]:
        raise source.error(
            f"The file is read with format={format!r}, which has no option {foreign[0]}=. Its options are "
            f"{', '.join([*own, *common])}."
        )
    return FORMATS[format](source, **options)


def _options_of(reader: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(reader).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
