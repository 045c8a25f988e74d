"""How well each format of plain text fits a file's lines."""

import re
from collections.abc import Callable
from enum import IntEnum
from itertools import pairwise, zip_longest

from bilt_mm.hierarchy.readers import edges, outline, separators, values
from bilt_mm.hierarchy.readers.cells import find_delimiter, read_rows
from bilt_mm.hierarchy.readers.inaturalist import FOLDER_NAME
from bilt_mm.hierarchy.readers.line_ids import split_ids
from bilt_mm.hierarchy.readers.path_lines import find_separator
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.readers.table_header import reads_as_header


class Fit(IntEnum):
    NO = 0
    # Any text is possibly a table, so this grade never wins alone.
    POSSIBLE = 1
    LIKELY = 2
    SURE = 3


def _fit_of_folder_names(source: Source, lines: list[str], delimiter: str | None) -> Fit:
    return Fit.SURE if values.mostly(FOLDER_NAME.fullmatch, lines) else Fit.NO


def _fit_of_outline(source: Source, lines: list[str], delimiter: str | None) -> Fit:
    items = [] if delimiter else outline.items(source, 1000)
    names = [item.name for item in items]
    tops = [item.name for item in items if item.indent == items[0].indent]
    if values.mostly(holds_cells, names) or values.mostly(lambda name: "/" in name, tops) or "\t" in "".join(names):
        return Fit.NO
    indented = [item for item in items if item.indent > items[0].indent]
    if items and all(re.match(r"[-*+•] ", line) for line in lines):
        return Fit.LIKELY
    if not indented or (items[0].indent > min(item.indent for item in items) and not source.is_workbook):
        return Fit.NO
    if any(item.indent > (0, 1) or item.marks for item in items):
        return Fit.LIKELY
    # A single space may be a slip, or what is left of "a, b, c".
    if len(indented) < len(tops):
        return Fit.POSSIBLE if any(item.line + 1 == below.line for item, below in pairwise(indented)) else Fit.NO
    return Fit.POSSIBLE if len(tops) == 1 else Fit.LIKELY


def _fit_of_paths(source: Source, lines: list[str], delimiter: str | None) -> Fit:
    if delimiter:
        return Fit.NO
    ids, texts = split_ids(dict(enumerate(lines)))
    with_cells = sum(map(holds_cells, lines))
    # An arrow at the start of a line is a bullet.
    arrow = find_separator(source, separators.ARROWS)
    if arrow and any(arrow in line.lstrip("-=>→›» ") for line in lines):
        with_arrow = sum(arrow in line for line in lines)
        if 2 * with_cells <= with_arrow:
            if 2 * with_arrow >= len(lines) or _share_a_start(lines, arrow) or not find_delimiter(source):
                return Fit.SURE
        elif 2 * with_arrow >= with_cells:
            # A header, a tab or an id sets a column of paths apart from names with commas.
            has_columns = arrow not in lines[0] or all(re.search(r"\t|^\w*\d[,;|]|[,;|] *\d+$", line) for line in lines)
            return Fit.NO if has_columns and with_cells == len(lines) else Fit.POSSIBLE
    if ids and (
        2 * with_cells < len(lines) or (separators.held_mark(texts.values(), "|;", True) and "\t" not in lines[0])
    ):
        return Fit.LIKELY
    if values.mostly(re.compile(r"[\t,;|]").search, lines):
        return Fit.NO
    if slash := find_separator(source, separators.SLASHES):
        share = sum(slash in line for line in lines) / len(lines)
        if share == 1 or (share > 0.5 and _share_a_start(lines, slash)):
            return Fit.LIKELY
        if (share >= 0.5 or _share_a_start(lines, slash)) and not find_delimiter(source):
            return Fit.POSSIBLE
    return Fit.LIKELY if separators.held_mark(texts.values(), separators.JOINERS, shared=True) else Fit.NO


def _fit_of_edges(source: Source, lines: list[str], delimiter: str | None) -> Fit:
    # These are read as paths, which the check behind all readers tells from edges.
    if not delimiter and values.mostly(lambda line: any(arrow in line for arrow in separators.ARROWS), lines):
        return Fit.NO
    if delimiter := delimiter or find_delimiter(source):
        return _fit_of_delimited_edges(source, lines, delimiter)
    widths = [len(line.split()) for line in lines]
    if max(widths) <= 2 and 2 * widths.count(2) > len(lines):
        rows = edges.edge_rows(source)
        header = edges.edge_header(rows)
        if edges.evidently_edges(rows.values()) or (header and edges.headed_columns(rows[header], rows)):
            return Fit.SURE if min(widths) == 2 or "/" in "".join(lines) else Fit.LIKELY
        if source.suffix != ".csv" and not source.is_workbook and min(widths) == 2 and "/" not in "".join(lines):
            return Fit.POSSIBLE
    chained = widths.count(2) > 0.75 * len(lines) and edges.evidently_edges([tuple(line.split()) for line in lines])
    return Fit.LIKELY if chained else Fit.NO


def _fit_of_delimited_edges(source: Source, lines: list[str], delimiter: str) -> Fit:
    # Spares a large lineage table from being split twice.
    if sum(line.count(delimiter) > 2 for line in lines) > 100 and "parent" not in "".join(lines[:20]).lower():
        return Fit.NO
    rows = read_rows(source, delimiter)
    line = edges.edge_header(rows)
    body = {number: row for number, row in rows.items() if number > (line or 0)}
    if line and edges.headed_columns(rows[line], body):
        return Fit.SURE
    if max(map(len, rows.values())) > 2:
        # Beside one column of names, ids that refer to other rows may be parents, whatever heads them.
        rows = dict(list(rows.items())[1:])
        are_ids = [values.are_ids(cells) for cells in zip_longest(*rows.values(), fillvalue="")]
        pair = are_ids.count(False) == 1 and edges.referring_columns(rows)
        return Fit.POSSIBLE if pair and all(are_ids[at] for at in pair) else Fit.NO
    first = next((row for row in rows.values() if len(row) == 2), ("",))
    if edges.evidently_edges(body.values()):
        is_edge = not reads_as_header(first) or first[0].casefold() in ("source", "child", "id", "node")
        return Fit.LIKELY if is_edge else Fit.NO
    return Fit.POSSIBLE if edges.count_links(body.values())[0] and not reads_as_header(first) else Fit.NO


FITS: dict[str, Callable[[Source, list[str], str | None], Fit]] = {
    "inat2021": _fit_of_folder_names,
    "outline": _fit_of_outline,
    "paths": _fit_of_paths,
    "edges": _fit_of_edges,
    "table": lambda *_: Fit.POSSIBLE,
}


def holds_cells(line: str) -> bool:
    """A comma followed by a space is prose: "Birds > Ducks, Geese"."""
    return bool(re.search(r"[\t;|]|,(?! )", re.sub(r'^"[^"]*"$', "", line)))


def _share_a_start(lines: list[str], separator: str) -> bool:
    """Whether some path begins as another line does."""
    starts = [line.split(separator)[0].strip() for line in set(lines)]
    return len(set(starts)) < len(starts)
