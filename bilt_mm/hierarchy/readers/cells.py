"""Splitting a delimited file or a sheet into cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from bilt_mm.hierarchy.readers.source import COMMENT, Source

Row = tuple[str, ...]
Rows = dict[int, Row]
"""Rows by line number."""

_SAMPLED_LINES = 1000
_EXCEL_HINT = re.compile(r'"?sep=(.)"?')
# A command line cannot pass these as they are.
_NAMED_DELIMITERS = {"comma": ",", "tab": "\t", "space": " "}
_MARKDOWN_RULE = re.compile(r"[ :|-]*---[ :|-]*")


def sample(source: Source) -> list[str]:
    """The first lines of the file, stripped, without empty lines and comments."""
    lines = (line.strip() for line in source.stream() if not COMMENT.match(line))
    return list(islice(filter(None, lines), _SAMPLED_LINES))


def find_delimiter(source: Source) -> str | None:
    """The delimiter that most lines hold outside quotes, if any does."""
    if source.is_workbook:
        return "\t" if any("\t" in line for line in sample(source)) else None
    if hint := _EXCEL_HINT.fullmatch(next(source.stream(), "")):
        return hint[1]
    lines = [re.sub(r'"[^"]*"', "", line) for line in sample(source)]
    counts = {mark: sum(mark in line for line in lines) for mark in "\t;,|"}
    best = max(counts, key=counts.__getitem__)
    if not counts[best]:
        return None
    tied = [mark for mark in counts if counts[mark] == counts[best]]
    # Names hold commas and semicolons, but not tabs.
    if len(tied) > 1 and best != "\t":
        raise source.doubt(
            f"Cells could be separated by {tied[0]!r} or by {tied[1]!r}, which delimiter= must settle.",
            [{"delimiter": "comma" if mark == "," else mark} for mark in tied],
        )
    return best


def read_rows(source: Source, delimiter: str | None) -> Rows:
    """The rows that hold anything, their cells stripped and their trailing blanks dropped."""
    return dict(_tidied(source.sheet_cells if source.is_workbook else _split(source, source.raw_lines, delimiter)))


def iter_rows(source: Source, delimiter: str | None = None) -> Iterator[tuple[int, Row]]:
    """The items of :func:`read_rows` one by one, in bounded memory."""
    return _tidied(source.stream_sheet() if source.is_workbook else _split(source, source.stream(), delimiter))


def _tidied(rows: Iterable[tuple[int, list[str]]]) -> Iterator[tuple[int, Row]]:
    for line, cells in rows:
        row = tuple(map(str.strip, cells))
        while row and not row[-1]:
            row = row[:-1]
        if row:
            yield line, row


def _split(source: Source, lines: Iterable[str], delimiter: str | None) -> Iterator[tuple[int, list[str]]]:
    delimiter = _NAMED_DELIMITERS.get(str(delimiter), delimiter) or find_delimiter(source) or ","
    if not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n':
        raise source.error(f"delimiter={delimiter!r} must be one character, or 'comma', 'tab' or 'space'.")
    # A strict reader reports an unclosed quote, which would swallow rows, but it refuses padding after one.
    padding = re.compile(f'" +(?={re.escape(delimiter)}|$)')
    start = 1

    def without_comments() -> Iterator[str]:
        for number, line in enumerate(lines, start=1):
            is_rule = delimiter == "|" and _MARKDOWN_RULE.fullmatch(line)
            if number == start and (COMMENT.match(line) or is_rule or (number == 1 and _EXCEL_HINT.fullmatch(line))):
                line = ""
            yield (padding.sub('"', line) if '" ' in line else line) + "\n"

    reader = csv.reader(without_comments(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield start, list(map(_on_one_line, cells)) if reader.line_num > start else cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise source.error(f"The row cannot be split into cells ({error}). Check its quotes.", start) from None


def cell(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""


def _on_one_line(text: str) -> str:
    return " ".join(text.split())
