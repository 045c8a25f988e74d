"""Telling a table's title and header from its data."""

import re
from collections.abc import Sequence
from itertools import islice

from bilt_mm.hierarchy.readers.cells import Row, Rows, cell
from bilt_mm.hierarchy.readers.doubts import Options
from bilt_mm.hierarchy.readers.headings import heads_list, is_heading, loosely, names_rank, names_subject
from bilt_mm.hierarchy.readers.source import Source

_TITLE_ROWS = 20


def split_header(source: Source, rows: Rows, header: bool | int | None, wanted: Sequence[str] = ()) -> tuple[Row, Rows]:
    """The header, empty if there is none, and the rows below it.

    Args:
        source: The file.
        rows: All its rows.
        header: The user's word: whether there is a header, or its line.
        wanted: Headings that the user's options name.
    """
    if not rows:
        raise source.error("The tree is empty: it needs at least one class.")
    source.notes["header"] = "none"
    if header is False:
        return (), rows
    top = dict(islice(rows.items(), _TITLE_ROWS))
    line: int | None
    if header is not None and header is not True:
        if not isinstance(header, int) or header not in rows:
            raise source.error(f"header={header!r} must be True, False, or the header's line, counted from 1.")
        line = header
    elif wanted:
        asked = set(map(loosely, wanted))
        line = max(top, key=lambda number: len(asked.intersection(map(loosely, top[number]))))
    elif header:
        line = _first_wide(top)
    else:
        line = _evident_header(source, rows, top)
    if line is None:
        return (), rows
    source.notes["header"] = f"line {line}"
    # Joined files and printed sheets repeat the header.
    return rows[line], {number: row for number, row in rows.items() if number > line and row != rows[line]}


def reads_as_header(row: Row) -> bool:
    """Whether most of the cells are words that head columns."""
    if _filled(row) == 1:
        return heads_list(row[-1])
    subjects = sum(map(names_subject, row)) if any(map(names_rank, row)) else 0
    return 2 * (sum(map(is_heading, row)) + subjects) > _filled(row)


def _evident_header(source: Source, rows: Rows, top: Rows) -> int | None:
    first, wide = next(iter(top)), _first_wide(top)
    for line, row in top.items():
        if (line == wide or _filled(row) > 1) and reads_as_header(row) and not _headings_recur(rows, line):
            above = [number for number in top if number < line]
            if any(_recurs(rows, number, [0]) for number in above):
                break
            if line - 1 in top and any(_filled(top[number]) >= _filled(row) for number in above):
                raise _undecided(source, line, row)
            return line

    row = rows[wide]
    if len(rows) == 1 or (_filled(row) == 1 and not names_rank(row[-1])):
        return None
    if wide > first and " " in rows[first][0] and wide - 1 not in rows:
        raise source.doubt(
            f"{rows[first][0]!r} could be a title or a class.",
            [] if _recurs(rows, wide, range(len(row))) else [{"header": wide}],
            first,
            "Start a title with '# '. If every row is data, give header=False.",
        )
    if _recurs(rows, wide, range(len(row))):
        if names_rank(row[0]) and row[0].isalpha():
            source.warn(f"{row[0]!r} recurs below, so this row is read as data. header= can say otherwise.", wide)
        return None
    if _heads_numbered_column(rows, wide):
        return wide
    # A header leaves no gap between its headings, nor stands alone at the end.
    if ("" in row[1:] and row[0] and not any(map(is_heading, row))) or wide == max(rows):
        return None
    raise _undecided(source, wide, row)


def _undecided(source: Source, line: int, row: Row) -> Exception:
    message = f"The row {', '.join(row)[:200]!r} could be a header or data."
    choices: list[Options] = [{"header": line}, {"header": False}]
    # "tench, Tinca tinca" may be one name.
    if not source.is_workbook and ", " in source.raw_lines[line - 1] and not re.search(r"\t|: ", source.text):
        choices.append({"header": False, "delimiter": "tab"})
    return source.doubt(message, choices, line, "A table has a row for each class, and a column for each rank.")


def _headings_recur(rows: Rows, line: int) -> bool:
    """A group may be called "group", but then the rest of its row is no heading."""
    row = rows[line]
    all_headings = len(set(row)) > 1 and all(map(names_rank, row)) and not any(map(str.isdigit, "".join(row)))
    return not all_headings and _recurs(rows, line, [0])


def _filled(row: Row) -> int:
    return len(row) - row.count("")


def _first_wide(top: Rows) -> int:
    """The first line with several cells, which a title has not; failing that, the first line."""
    return next((line for line, row in top.items() if _filled(row) > 1), next(iter(top)))


def _shape(text: str) -> str:
    return re.sub(r"\d+", "0", text)


def _recurs(rows: Rows, line: int, columns: Sequence[int]) -> bool:
    """Whether one of the row's cells, give or take its numbers, is found again in its column."""
    row = rows[line]
    for column in columns:
        others = {other[column] for other in rows.values() if column < len(other) and other != row}
        if row[column] and (row[column] in others or _numbered_alike(row[column], others)):
            return True
    return False


def _numbered_alike(text: str, others: set[str]) -> bool:
    return bool(re.search(r"\d", text)) and _shape(text) in map(_shape, others)


def _heads_numbered_column(rows: Rows, line: int) -> bool:
    """Whether the row has a word above a column of nothing but numbers or numbered ids."""
    below = [row for number, row in rows.items() if number > line]
    for column, text in enumerate(rows[line]):
        shapes = {_shape(cell(row, column)) for row in below}
        if text and len(below) > 2 and len(shapes) == 1 and "0" in shapes.pop():
            return True
    return False
