"""One check behind all readers, for a tree that cannot be what was meant."""

import re
from collections import Counter, defaultdict

from bilt_mm.hierarchy.describe import namesakes, shown_path
from bilt_mm.hierarchy.readers import values
from bilt_mm.hierarchy.readers.edges import count_links, evidently_edges
from bilt_mm.hierarchy.readers.headings import names_rank
from bilt_mm.hierarchy.readers.outline import DEPTH_HEADINGS
from bilt_mm.hierarchy.readers.separators import NAME_MARKS, SLASHES, held_mark, stray_slash
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.tree import Hierarchy

_MARKUP = re.compile(
    r'</\w|/>$|\w="|^[{\[]["{\[]|":\s|: [\[{]|\]\(|^([-*+•|`]+|[a-z][.)])\s|^--|\s[-{]$|[─-╿]|\t'
    r"|\w==\w|^\w+:\w+ .*[;.]$|^(id|name|is_a): |\(\d+ (image|photo|picture|file|sample)s?\)$"
)
# One is enough: a ruled line, a remark in braces, or a row of measurements.
_NO_NAME = re.compile(r"[-=+_]{4,}|\{\w.*\}|\d+( -?\d*\.\d+){3,}")
_AMOUNT = re.compile(r"-?\d+[.,]\d\d")
_KEY = re.compile(
    r"children|child|name|names|id|value|label|labels|parent|items|nodes|text|title|path|nc|val|test"
    r"|version|info|description|annotations|images|categories|category|supercategory|classes|genus|family|species"
)
_OVERRULE = "docs/trees.md lists the formats. If the names are meant as they stand, give check_names=False."
_PATH_MARKS = [repr(mark) for mark in (" > ", ">", *SLASHES)]
_FEW, _MANY = 3, 5


def refuse_implausible(source: Source, tree: Hierarchy, format: str, levels_are_given: bool) -> None:
    """Refuse a level of file names or markup. Unless the user chose the levels, also one of values, keys or ids."""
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
        problem = "hold markup or indentation" if "}" in names or values.mostly(_is_markup, names) else ""
        # The levels of an offer are ours, not the user's.
        if source.is_trial or not levels_are_given:
            problem = problem or _values(source, tree, names)
        if not problem and (stray := next(filter(_NO_NAME.fullmatch, names), None)):
            raise source.error(f"{stray[:100]!r} would be a class or group. Remove its line. {_OVERRULE}")
        if problem := problem or ("" if levels_are_given else _structure(tree, format, nodes, names)):
            raise source.error(f"{found} {problem}. {_OVERRULE}")
    if format in ("paths", "json", "yaml") and tree.depth == 2 and not (levels_are_given or "children" in source.notes):
        _refuse_edges(source, tree)


def _is_markup(name: str) -> bool:
    """A bracket without its partner is left where a name was cut in two."""
    return bool(_MARKUP.search(name)) or name.count("(") != name.count(")")


def _values(source: Source, tree: Hierarchy, names: list[str]) -> str:
    # A bare list holds nothing else that could be the classes.
    are_measures = values.mostly(values.MEASURE.fullmatch, names) and (tree.depth > 1 or "ignored" in source.notes)
    if are_measures or ("ignored" in source.notes and all(map(_AMOUNT.fullmatch, tree.names[:-1]))):
        return "are dates, links or measurements"
    return "are the splits of a data set" if values.are_splits(names) and tree.root > _FEW else ""


def _structure(tree: Hierarchy, format: str, nodes: list[int], names: list[str]) -> str:
    """The way in which a level is the file's structure, and not names; empty if it is not."""
    mark = held_mark(names, (" > ", *SLASHES), shared=True)
    are_paths = mark and (mark not in SLASHES or (all(mark in name for name in names) and not stray_slash(names, mark)))
    if are_paths or values.mostly(lambda name: name.startswith("./"), names):
        return "are paths"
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


def _refuse_edges(source: Source, tree: Hierarchy) -> None:
    """Pairs that chain up are edges, in whatever format they come."""
    pairs = [path for path in map(tree.path, range(tree.num_classes)) if len(path) == 2]
    links, *ends = count_links(pairs)
    # "Juice > Apple" beside "Apple > Gala" is one name used twice.
    if links > max(min(ends), 1) or (evidently_edges(pairs) and source.notes.get("separator") not in _PATH_MARKS):
        # A tree lists each child once.
        parents_first = len({child for _, child in pairs}) >= len({parent for parent, _ in pairs})
        raise source.doubt(
            "Names at the top also occur as children, so these look like edges.",
            [{"direction": "parent_child" if parents_first else "child_parent"}, {"check_names": False}],
        )


def warn_of_doubtful_classes(source: Source, tree: Hierarchy) -> None:
    """For classes that may each be a whole path, all the members of a group, or a picture."""
    names, silence = tree.classes, "if not, check_names=False silences this."
    if tree.depth == 1:
        if mark := held_mark(names, (*SLASHES, *NAME_MARKS), shared=True):
            source.warn(
                f"Names like {next(name for name in names if mark in name)[:100]!r} are read as a flat list. If they "
                f"join ranks, give separator={mark!r}; {silence}"
            )
        elif _codes_nest(tree):
            source.warn(f"The ids extend each other, but give a flat list. If 12 is part of 1, write it 1.2; {silence}")
        return
    first, is_bare = shown_path(tree, 0), source.notes.get("header") == "none"
    if (top := tree.level_names[0]).casefold() in DEPTH_HEADINGS and values.are_numbers([tree.path(0)[0]]):
        source.warn(f'"{first}" is read as a class. If {top!r} is a depth, give only it, then the name; {silence}')
    elif tree.level_sizes[0] == len(names):
        if len(names) >= _MANY or held_mark(names, [","]) or (tree.depth > 2 and is_bare):
            source.warn(
                f'No group has two members: "{first}" is read as one class. If it lists a group\'s members, or one '
                f"of each group, give each a row of its own, after its group; {silence}"
            )
        return
    # Where the groups are numbered too, or a heading names the rank, ids are what the file calls its classes.
    is_meant = values.mostly(re.compile(r"\d\d").search, tree.names[tree.num_classes : -1])
    if values.are_serial(names) and not (is_meant or names_rank(tree.level_names[-1].removeprefix("level_"))):
        source.warn(f'"{first}" is read as a class. If such ids name pictures, use `init --labels`; {silence}')


def _codes_nest(tree: Hierarchy) -> bool:
    """Whether most classes follow the one whose id theirs extends, as in 1, 11, 111, 112, 12."""
    codes = [next(iter(tree.aliases.get(leaf, ())), "") for leaf in range(tree.num_classes)]
    listed = set(codes) - {""}
    extend = values.mostly(lambda code: code[:-1] in listed or code[:-2] in listed, codes)
    return extend and codes == sorted(codes) != sorted(codes, key=len) and not values.are_indices(codes)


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
