"""Edge lists: a parent and a child on each line, in either order."""

from collections.abc import Collection

from bilt_mm.hierarchy.readers.cells import Row, Rows, cell, find_delimiter, read_rows, sample
from bilt_mm.hierarchy.readers.graph import Graph
from bilt_mm.hierarchy.readers.headings import is_heading, words
from bilt_mm.hierarchy.readers.separators import ARROWS, split_path
from bilt_mm.hierarchy.readers.source import Source, natural_order
from bilt_mm.hierarchy.readers.table_header import split_header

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
    headings, rows = split_header(source, rows, edge_header(rows) or False if header is None else header)
    columns = None if direction else headed_columns(headings, rows)
    for line, row in rows.items():
        # A top node may stand alone, with no parent beside it.
        if len(row) > (len(headings) if columns else 2):
            raise source.error(
                f"An edge has two names, and this line has {len(row)}. If names hold spaces, separate them "
                "with tabs or commas; delimiter= says which.",
                line,
            )
    if columns is None:
        parent_at = _PARENT_COLUMN[direction] if direction else _evident_parent_column(source, rows)
        columns = parent_at, 1 - parent_at
    parent_at, child_at = columns
    name_at = next((at for at, text in enumerate(headings) if at not in columns and _names_node(text)), None)

    source.notes["parents"] = cell(headings, parent_at) or f"column {parent_at}"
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
    if len(headings) == 2:
        return parent_at, 1 - parent_at
    # In "id,name,parent" the child's column is the one that the parents refer to.
    parents = {cell(row, parent_at) for row in rows.values()} - {""}
    referred = {
        at: len(parents & {cell(row, at) for row in rows.values() if cell(row, at) != cell(row, parent_at)})
        for at in range(len(headings))
    }
    child_at = max(referred, key=referred.__getitem__)
    return (parent_at, child_at) if 2 * referred[child_at] >= max(len(parents), 1) else None


def count_links(pairs: Collection[Row]) -> tuple[int, int, int]:
    """How many names are in both columns, in the first alone, and in the second alone."""
    edges = [pair for pair in pairs if len(pair) == 2 and pair[0] and pair[0] != pair[1]]
    firsts, seconds = {pair[0] for pair in edges}, {pair[1] for pair in edges}
    return len(firsts & seconds), len(firsts - seconds), len(seconds - firsts)


def evidently_edges(pairs: Collection[Row]) -> bool:
    """Whether the pairs chain up to one top node, or to far fewer than they have inner nodes."""
    links, *ends = count_links(pairs)
    return links > 0 and (min(ends) <= 1 or links > 2 * min(ends))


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
    return words(heading)[:1] in (["parent"], ["hypernym"], ["broader"])


def _names_node(heading: str) -> bool:
    return words(heading) in (["name"], ["label"], ["title"], ["child", "name"])


def _is_source_target(row: Row) -> bool:
    return [text.casefold() for text in row] in (["source", "target"], ["from", "to"], ["src", "dst"])
