"""One check behind all readers, for a tree that cannot be what was meant."""

import re
from collections import Counter, defaultdict

from bilt_mm.hierarchy.describe import namesakes, shown_path
from bilt_mm.hierarchy.readers import values
from bilt_mm.hierarchy.readers.separators import NAME_MARKS, SLASHES, held_mark, stray_slash
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.tree import Hierarchy

_MARKUP = re.compile(r'</\w|/>$|\w="|^[{\[]["{\[]|":\s|: [\[{]|\]\(|^([-*+•|`]+|[a-z][.)])\s|^--|\s[-{]$|[─-╿]|\t')
_KEY = re.compile(
    r"children|child|name|names|id|value|label|labels|parent|items|nodes|text|title|path|nc|val|test"
    r"|version|info|description|annotations|images|categories|category|supercategory|classes|genus|family|species"
)
_OVERRULE = "docs/trees.md lists the formats. If the names are meant as they stand, give check_names=False."
_FEW = 3


def refuse_implausible(source: Source, tree: Hierarchy, format: str, levels_are_given: bool) -> None:
    """Refuse a level of file names or markup. Unless the user chose the levels, also one of paths, keys or ids."""
    by_depth = defaultdict(list)
    for node, depth in enumerate(tree.node_depths[:-1].tolist()):
        by_depth[depth].append(node)
    for depth, nodes in sorted(by_depth.items(), reverse=True):
        names = [tree.names[node] for node in nodes]
        found = f"Level {depth} would have names like {names[0][:100]!r}, which"
        if values.mostly(values.PICTURE.fullmatch, names):
            raise source.error(
                f"{found} are picture files, so this lists pictures and not classes. `bilt-mm init PHOTOS --labels "
                "FILE` takes a table with a row for each picture."
            )
        problem = "hold markup or indentation" if "}" in names or values.mostly(_MARKUP.search, names) else ""
        if problem := problem or ("" if levels_are_given else _structure(tree, format, nodes, names)):
            raise source.error(f"{found} {problem}. {_OVERRULE}")


def _structure(tree: Hierarchy, format: str, nodes: list[int], names: list[str]) -> str:
    """The way in which a level is the file's structure, and not names; empty if it is not."""
    mark = held_mark(names, (" > ", *SLASHES), shared=True)
    if mark and (mark not in SLASHES or (all(mark in name for name in names) and not stray_slash(names, mark))):
        return "are paths"
    if len({name.casefold() for name in names} & values.SPLITS) > 1 and len(names) <= _FEW < tree.root:
        return "are the splits of a data set"
    is_top = format == "table" and tree.depth > 1 and tree.parents[nodes[0]] == tree.root
    if is_top and len({name.split(": ")[0] for name in names if ": " in name}) == len(names):
        return "hold a key and a value"
    inner = Counter(name for node, name in zip(nodes, names, strict=True) if node >= tree.num_classes)
    keys = [name for name in inner if _KEY.fullmatch(name)]
    mostly_keys = 2 * sum(map(inner.__getitem__, keys)) > max(len(names), 2)
    if format in ("json", "yaml") and mostly_keys and (len(keys) > 1 or len(inner) == 1):
        return "are the keys of records"
    # A table's columns have been weighed already, with their headings.
    one_each = format != "table" and tree.depth > 1 and len(nodes) == tree.num_classes >= _FEW
    if one_each and (values.are_indices(names) or values.are_codes(names)):
        # Each id stands above or below one class, which has a name of its own.
        are_leaves = nodes[-1] < tree.num_classes
        others = {tree.parents[node] for node in nodes} if are_leaves else range(tree.num_classes)
        if len(others) > 0.9 * len(nodes) and not any(re.search(r"\d|^\(unranked", tree.names[at]) for at in others):
            return "are row numbers or ids"
    return ""


def warn_of_joined_names(source: Source, tree: Hierarchy) -> None:
    """For names that may each be a whole path, or all the members of a group."""
    names = tree.classes
    if tree.depth == 1 and (mark := held_mark(names, (*SLASHES, *NAME_MARKS), shared=True)):
        source.warn(
            f"Names like {next(name for name in names if mark in name)[:100]!r} are read as a flat list. If they "
            f"join ranks, give separator={mark!r}; if not, check_names=False silences this."
        )
    elif tree.level_sizes[0] == len(names) and (
        (tree.depth > 1 and held_mark(names, [","])) or (tree.depth > 2 and source.notes.get("header") == "none")
    ):
        source.warn(
            f'No group has two members: "{shown_path(tree, 0)}" is read as one class. If it lists a group\'s '
            "members, give each a row of its own; if not, check_names=False silences this."
        )


def warn_of_second_parent(source: Source, tree: Hierarchy) -> None:
    """One warning for the file. Leaves are left out, since "healthy" and "other" rightly recur."""
    groups = namesakes(tree, range(tree.num_classes, tree.root))
    groups = [nodes for nodes in groups if len({tree.parents[node] for node in nodes}) > 1]
    if groups:
        first, second, *_ = groups[0]
        more = f", as do {len(groups) - 1:,} more" if len(groups) > 1 else ""
        source.warn(
            f'The group {tree.names[first]!r} lies under several parents{more}: "{shown_path(tree, first)}" and '
            f'"{shown_path(tree, second)}" are read as two groups. If that is no typo, check_names=False silences this.'
        )
