"""Readable names for nodes that a file knows by id."""

import csv
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.tree import Hierarchy

NamesOption = str | os.PathLike[str] | Mapping[str, str]


def read_names(names: NamesOption, encoding: str) -> dict[str, str]:
    """Names by id, from a mapping or from a file with an id and then a name on each line."""
    if isinstance(names, Mapping):
        return {str(key): str(name) for key, name in names.items()}
    source = Source(names, encoding)
    found: dict[str, str] = {}
    for number, line in source.lines.items():
        # The first mark after the id is the delimiter; the name may hold any of the others.
        mark = re.search(r"\t" if "\t" in line else r" *[,;]| ", line)
        delimiter = mark[0][-1] if mark else " "
        cells = line.split(" ", 1) if delimiter == " " else next(csv.reader([line], delimiter=delimiter))
        if delimiter == "," and '"' not in line:
            cells = line.split(",", 1)
        identifier, name, *_ = *map(str.strip, cells), ""
        if name and found.setdefault(identifier, name) != name:
            raise source.error(f"{identifier!r} is named both {found[identifier]!r} and {name!r}.", number)
    return found


def renamed(tree: Hierarchy, names: Sequence[str]) -> Hierarchy:
    """The tree with a new name for each node but the root; the former names become aliases.

    Siblings of one name would share a path, so each becomes "name (former name)".
    """
    namesakes = Counter(zip(tree.parents, names, strict=False))
    final, aliases = [], {}
    for node, name in enumerate(names):
        former = tree.names[node]
        clash = name != former and namesakes[tree.parents[node], name] > 1
        final.append(f"{name} ({former})" if clash else name)
        others = dict.fromkeys([former, name, *tree.aliases.get(node, ())])
        others.pop(final[-1], None)
        if others:
            aliases[node] = list(others)
    return Hierarchy(tree.parents, [*final, tree.names[-1]], tree.num_classes, aliases, tree.level_names)
