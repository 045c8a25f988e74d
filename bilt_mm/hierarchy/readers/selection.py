"""Pruning a tree to the classes in use, and giving its nodes their readable names."""

import os
import re
from collections.abc import Container, Mapping, Sequence

from bilt_mm.errors import ClassMatchError
from bilt_mm.hierarchy.matching import ClassKey, match_classes
from bilt_mm.hierarchy.readers.folders import leaf_folders
from bilt_mm.hierarchy.readers.graph import Graph
from bilt_mm.hierarchy.readers.names import renamed
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.tree import Hierarchy

ClassesOption = Sequence[ClassKey | int] | str | os.PathLike[str]


def list_classes(source: Source, classes: ClassesOption, ids: Container[str]) -> list[ClassKey]:
    """The classes that a list, a file or a folder names. A file's lines may be "id name"."""
    keys: list[ClassKey]
    if isinstance(classes, list | tuple | range):
        keys = [tuple(map(str, key)) if isinstance(key, list | tuple) else str(key) for key in classes]
    elif not isinstance(classes, str | os.PathLike):
        raise source.error(f"classes={classes!r} must be a list, a file or a folder.")
    elif (listing := Source(classes, source.encoding)).path.is_dir():
        keys = [path if len(path) > 1 else path[0] for path in leaf_folders(listing)]
    else:
        lines = list(listing.lines.values())
        starts = [re.split(r"[\s,;]", line, maxsplit=1)[0] for line in lines]
        # The digit keeps a misspelt "Larus argentatus" from being taken for the genus.
        led_by_ids = all(start in ids and re.search(r"\d", start) for start in starts)
        keys = list(starts if led_by_ids and not any(line in ids for line in lines) else lines)
    if not keys:
        raise source.error("classes= lists no class.")
    return keys


def from_graph(graph: Graph, classes: Sequence[ClassKey] | None, rule: str | None) -> Hierarchy:
    """Only the ancestors of the classes in use need a single parent."""
    ids = None
    if classes is not None:
        ids = [key for key in classes if isinstance(key, str) and key in graph.parents]
        if len(set(ids)) < len(classes):
            # Names and paths are looked up in a provisional tree, to be matched as they are everywhere else.
            whole = graph.tree(list(graph.parents), rule or "first")
            ids = [whole.names[node] for node in _match(graph.source, with_names(whole, graph.names), classes)]
    return with_names(graph.tree(ids, rule), graph.names)


def pruned(source: Source, tree: Hierarchy, classes: Sequence[ClassKey]) -> Hierarchy:
    return tree.select(_match(source, tree, classes))


def with_names(tree: Hierarchy, names: Mapping[str, str]) -> Hierarchy:
    return renamed(tree, [names.get(name, name) for name in tree.names[:-1]]) if names else tree


def _match(source: Source, tree: Hierarchy, classes: Sequence[ClassKey]) -> list[int]:
    try:
        return match_classes(tree, classes)
    except ClassMatchError as error:
        raise source.error(f"classes= does not fit the tree. {error}") from None
