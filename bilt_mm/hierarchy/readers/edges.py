"""Edge lists: a parent and a child on each line, in either order."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import zip_longest

from bilt_mm.hierarchy.readers.cells import Row, Rows, cell, find_delimiter, read_rows, sample
from bilt_mm.hierarchy.readers.graph import Graph
from bilt_mm.hierarchy.readers.headings import is_heading, names_remark, words
from bilt_mm.hierarchy.readers.separators import ARROWS, split_path
from bilt_mm.hierarchy.readers.source import Source, natural_order
from bilt_mm.hierarchy.readers.table_header import split_header
from bilt_mm.hierarchy.readers.values import NUMBER, mostly

_PARENT_COLUMN = {"parent_child": 0, "child_parent": 1}


def read_edges(
    source: Source,
    *,
    direction: str | None = None,
    header: bool | int | None = None,
    delimiter: str | None = None,
) -> Graph:
    if direction not in (None, *_PARENT_COLUMN):
        raise source.error(f"direction={direction!r} must be 'parent_child' or 'child_parent'.")
    rows = edge_rows(source, delimiter)
    is_wide = not direction and mostly(lambda row: row[2:], rows.values())
    if header is None:
        header = edge_header(rows) or (None if is_wide else False)
        if header is False:
            _warn_of_lone_edge(source, rows)
    headings, rows = split_header(source, rows, header)
    columns = None if direction else headed_columns(headings, rows) or (referring_columns(rows) if is_wide else None)
    for line, row in rows.items():
        # A top node may stand alone, with no parent beside it.
        if len(row) > ((len(headings) or len(row)) if columns else 2):
            raise source.error(
                f"An edge has two names, and this line has {len(row)}. If names hold spaces, separate them "
                "with tabs or commas; delimiter= says which.",
                line,
            )
    if columns is None:
        parent_at = _PARENT_COLUMN[direction] if direction else _evident_parent_column(source, rows)
        columns = parent_at, 1 - parent_at
    parent_at, child_at = columns
    name_at = _name_column(headings, rows, parent_at, child_at)

    source.notes["parents"] = cell(headings, parent_at) or f"column {parent_at}"
    if name_at is not None:
        source.notes["names"] = cell(headings, name_at) or f"column {name_at}"
    source.notes["class order"] = "sorted ids"
    graph = Graph(source)
    inner = {cell(row, parent_at) for row in rows.values() if cell(row, child_at)}
    for line, row in rows.items():
        parent, child = cell(row, parent_at), cell(row, child_at)
        if not child and parent in inner:
            continue
        if not child or not (parent or child in inner or headings):
            raise source.error(f"{child or parent!r} is part of no edge. Start a title or note with '# '.", line)
        graph.add(parent, child, line)
        if name_at is not None and cell(row, name_at):
            graph.names[child] = row[name_at]
    for node, parents in graph.parents.items():
        # Some databases mark the top by making it its own parent.
        if list(parents) == [node]:
            parents.clear()
    graph.leaves = sorted(graph.childless(), key=natural_order)
    return graph


def edge_rows(source: Source, delimiter: str | None = None) -> Rows:
    """The rows, split at arrows or else at spaces where there is no other delimiter."""
    delimiter = delimiter or find_delimiter(source)
    arrow = None if delimiter else next((mark for mark in ARROWS if all(mark in line for line in sample(source))), None)
    if arrow:
        return {number: split_path(line, arrow) for number, line in source.lines.items()}
    return read_rows(source, delimiter or " ")


def edge_header(rows: Rows) -> int | None:
    """The line of a header above the edges, if there is one."""
    for line, row in rows.items():
        if len(row) > 1:
            titled = any(map(_names_parent, row)) or all(map(is_heading, row)) or _is_source_target(row)
            recurs = titled and any(not set(row).isdisjoint(other) for other in rows.values() if other != row)
            return line if titled and not recurs else None
    return None


def headed_columns(headings: Row, rows: Rows) -> tuple[int, int] | None:
    """The parent's and the child's column, where the header names the former."""
    parent_at = next((at for at, text in enumerate(headings) if _names_parent(text)), None)
    if parent_at is None or len(headings) < 2:
        return None
    return (parent_at, 1 - parent_at) if len(headings) == 2 else referring_columns(rows, parent_at)


def referring_columns(rows: Rows, headed: int | None = None) -> tuple[int, int] | None:
    """The parent's column, and the child's, in whose other rows the parents are found.

    Half of them must be, if the former is ``headed`` as such; or else all but the one that marks the top.
    """
    columns = dict(enumerate(zip_longest(*rows.values(), fillvalue="")))
    found = {}
    for parent_at in columns if headed is None else [headed]:
        above = columns.get(parent_at, ("",) * len(rows))
        parents = set(above) - {""}
        needed = max(len(parents) - 1, 2) if headed is None else max(len(parents), 1) / 2
        for at, cells in columns.items():
            referred = parents & {own for own, parent in zip(cells, above, strict=True) if own != parent}
            if len(referred) >= needed and (headed is not None or len(parents) < len(set(cells)) == len(rows)):
                found[parent_at, at] = len(referred)
    return max(found, key=found.__getitem__, default=None)


def _name_column(headings: Row, rows: Rows, parent_at: int, child_at: int) -> int | None:
    """The column that is headed as the names; or, beside ids, one of words that mostly differ."""
    others = [at for at in range(max(map(len, [headings, *rows.values()]))) if at not in (parent_at, child_at)]
    for at in others:
        if _names_node(cell(headings, at)):
            return at
    if mostly(re.compile(r"\d").search, (cell(row, child_at) for row in rows.values())):
        for at in sorted(others, key=lambda at: "name" not in words(cell(headings, at))):
            worded = {text for row in rows.values() if not NUMBER.fullmatch(text := cell(row, at))}
            if 2 * len(worded) > len(rows) and not names_remark(cell(headings, at)):
                return at
    return None


def count_links(pairs: Collection[Row]) -> tuple[int, int, int]:
    """How many names are in both columns, in the first alone, and in the second alone."""
    edges = [pair for pair in pairs if len(pair) == 2 and pair[0] and pair[0] != pair[1]]
    firsts, seconds = {pair[0] for pair in edges}, {pair[1] for pair in edges}
    return len(firsts & seconds), len(firsts - seconds), len(seconds - firsts)


def evidently_edges(pairs: Collection[Row]) -> bool:
    """Whether the pairs chain up to one top node, or to far fewer than they have inner nodes."""
    links, *ends = count_links(pairs)
    return links > 0 and (min(ends) <= 1 or links > 2 * min(ends))


def _warn_of_lone_edge(source: Source, rows: Rows) -> None:
    """A header in unknown words is the only edge that touches no other."""
    uses = Counter(name for row in rows.values() for name in row)
    if len(rows) > 3 and [line for line, row in rows.items() if all(uses[name] == 1 for name in row)] == [min(rows)]:
        message = "This line is read as an edge. If it is a header, give header=True; header=False silences this."
        source.warn(message, min(rows))


def _evident_parent_column(source: Source, rows: Rows) -> int:
    """A tree narrows towards its top, and lists each child once."""
    pairs = {row for row in rows.values() if len(row) == 2 and row[0] and row[0] != row[1]}
    _, *ends = count_links(pairs)
    narrow = ends.index(min(ends))
    holds_root = [any(pair[at].casefold() == "root" for pair in pairs) for at in (0, 1)]
    if ends[0] == ends[1] and sum(holds_root) == 1:
        return holds_root.index(True)
    children_once = len({pair[1 - narrow] for pair in pairs}) == len(pairs)
    if min(ends) == 0 or (min(ends) < max(ends) and (min(ends) == 1 or children_once)):
        return narrow
    if 10 * min(ends) <= max(ends):
        return narrow
    choices = [{"direction": direction} for direction in _PARENT_COLUMN]
    raise source.doubt("Either column could hold the parents.", choices, next(iter(rows)))


def _names_parent(heading: str) -> bool:
    return words(heading)[:1] in (["parent"], ["hypernym"], ["broader"]) or {"parent", "id"} <= {*words(heading)}


def _names_node(heading: str) -> bool:
    return words(heading) in (["name"], ["label"], ["title"], ["child", "name"])


def _is_source_target(row: Row) -> bool:
    return [text.casefold() for text in row] in (["source", "target"], ["from", "to"], ["src", "dst"])
