"""Splitting a delimited file into cells."""

import csv
import re
from collections.abc import Iterator
from itertools import islice

from bilt_mm.hierarchy.readers.source import COMMENT, Source

Row = tuple[str, ...]
Rows = dict[int, Row]
"""Rows by line number."""

_SAMPLED_LINES = 1000
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')


def sample(source: Source) -> list[str]:
    """The first lines of the file."""
    return list(islice(source.lines.values(), _SAMPLED_LINES))


def find_delimiter(source: Source) -> str | None:
    """The delimiter that most lines hold outside quotes, if any does."""
    if hint := _EXCEL_HINT.match(source.text):
        return hint[1]
    lines = [re.sub(r'"[^"]*"', "", line) for line in sample(source)]
    counts = {mark: sum(mark in line for line in lines) for mark in "\t;,|"}
    best = max(counts, key=counts.__getitem__)
    if not counts[best]:
        return None
    tied = [mark for mark in counts if counts[mark] == counts[best]]
    # Names hold commas and semicolons, but not tabs.
    if len(tied) > 1 and best != "\t":
        raise source.error(
            f"Cells could be separated by {tied[0]!r} or by {tied[1]!r}. Say which with delimiter=.",
            next(number for number, line in source.lines.items() if best in line),
        )
    return best


def read_rows(source: Source, delimiter: str | None) -> Rows:
    """The rows that hold anything, their cells stripped and their trailing blanks dropped."""
    delimiter = delimiter or find_delimiter(source) or ","
    if not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n':
        raise source.error(f"delimiter={delimiter!r} must be one character, such as ';'.")
    # A strict reader reports an unclosed quote, which would swallow rows, but it refuses padding after one.
    padding = re.compile(f'" +(?={re.escape(delimiter)}|$)')
    start = 1

    def lines() -> Iterator[str]:
        for number, line in enumerate(source.raw_lines, start=1):
            if number == start and (COMMENT.match(line) or (number == 1 and _EXCEL_HINT.match(source.text))):
                line = ""
            yield (padding.sub('"', line) if '" ' in line else line) + "\n"

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = {}
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                wrapped = reader.line_num > start
                rows[start] = tuple(map(_on_one_line if wrapped else str.strip, cells))
            start = reader.line_num + 1
    except csv.Error as error:
        raise source.error(f"The row cannot be split into cells ({error}). Check its quotes.", start) from None
    return rows


def cell(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""


def _on_one_line(text: str) -> str:
    return " ".join(text.split())
