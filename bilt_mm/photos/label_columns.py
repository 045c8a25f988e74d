"""Telling which of a label table's columns is which."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise, permutations
from typing import Any

from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.matching import bare, candidates
from bilt_mm.hierarchy.readers import headings
from bilt_mm.hierarchy.readers.cells import Row, cell, find_delimiter, iter_rows
from bilt_mm.hierarchy.readers.rank_order import Grid
from bilt_mm.hierarchy.readers.source import COMMENT, Source
from bilt_mm.photos.layout import split_named
from bilt_mm.photos.naming import PictureIndex, has_picture_suffix

Column = str | int
_SAMPLED_ROWS, _TITLE_ROWS = 20_000, 20
_SPLIT_HEADING = re.compile(r"split|set|subset|partition|phase|usage|train|training|test|val|valid|validation")
_PLACE_HEADING = re.compile(
    r"site|camera|location|station|place|specimen|individual|sequence|seq|burst|event|session|observer|photographer"
    r"|user|country|region|time|timestamp|datetime|year|month|day|latitude|longitude|lat|lon|width|height|licen[cs]e"
)
_LABEL_HEADING = re.compile(r"target|diagnosis|dx|tag|truth|gt|y|annotation")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
_FILE_THEN_LABEL = re.compile(r"(.+?\.\w{3,4}) +(.+)|(\S+) +(.+)")


@dataclass
class LabelColumns:
    """A table's header, and the positions of the columns that matter.

    Attributes:
        header: The headings; empty if there are none.
        first_line: The line at which the rows begin.
    """

    header: Row
    first_line: int
    file: int
    labels: list[int]
    split: int | None
    group: int | None

    def name(self, at: int) -> Column:
        """A column as options name it."""
        heading = cell(self.header, at)
        return heading if heading and self.header.count(heading) == 1 else at


def rows_of(source: Source, delimiter: str | None) -> Iterator[tuple[int, Row]]:
    """A table's rows with their lines. Without a delimiter, a line is a file's name, a space and a label."""
    if delimiter or source.is_workbook or find_delimiter(source):
        return iter_rows(source, delimiter)
    lines = ((line, text.strip()) for line, text in enumerate(source.stream(), start=1) if not COMMENT.match(text))
    return ((line, _split_at_space(text)) for line, text in lines if text)


def find_columns(
    source: Source,
    pictures: PictureIndex,
    tree: Hierarchy | None = None,
    delimiter: str | None = None,
    file_column: Column | None = None,
    label_columns: Sequence[Column] | Column | None = None,
    split_column: Column | bool | None = None,
    group_by: Column | None = None,
) -> LabelColumns:
    """The columns that the options name, and the others by their headings and cells. A doubt is an error."""
    sample = dict(islice(rows_of(source, delimiter), _SAMPLED_ROWS))
    if not sample:
        raise source.error("The table is empty.")
    width = max(map(len, sample.values()))
    hits = _hits(list(sample.values()), width, pictures)
    header, first_line = _header(sample, hits.index(max(hits)), pictures)
    rows = [row for line, row in sample.items() if line >= first_line and row != header]
    columns = LabelColumns(header, first_line, 0, [], None, None)

    def position(column: Column) -> int:
        found = [at for at, heading in enumerate(header) if headings.loosely(heading) == headings.loosely(str(column))]
        if isinstance(column, int) and 0 <= column < max(width, len(header)):
            return column
        if len(found) != 1:
            raise source.error(
                f"There is {'more than one' if found else 'no'} column {column!r}. "
                f"The headings are {list(header)}, and positions count from 0."
            )
        return found[0]

    columns.file = _file_column(source, columns, rows, hits) if file_column is None else position(file_column)
    columns.group = None if group_by is None else position(group_by)
    rest = [at for at in range(width) if at not in (columns.file, columns.group) and any(cell(row, at) for row in rows)]
    if label_columns is not None:
        listed = [label_columns] if isinstance(label_columns, str | int) else label_columns
        columns.labels = list(map(position, listed))
    if split_column is None:
        columns.split = _split_column(source, columns, rows, [at for at in rest if at not in columns.labels])
    elif split_column is not False:
        columns.split = position(split_column)
    columns.labels = columns.labels or _label_columns(
        source, columns, rows, [at for at in rest if at != columns.split], tree
    )
    return columns


def split_of(text: str) -> str | None:
    """The split that a cell names."""
    if text.lower() in ("calib", "calibration"):
        return "calibration"
    named = split_named(text)
    return named[0] if named and not split_named(named[1]) else None


def _split_at_space(text: str) -> Row:
    found = _FILE_THEN_LABEL.fullmatch(text)
    return tuple(filter(None, found.groups())) if found else (text,)


def _hits(rows: list[Row], width: int, pictures: PictureIndex) -> list[tuple[int, int]]:
    """For each column: how many different pictures it names, and how many of its cells end as a picture's name does."""
    columns = ({cell(row, at) for row in rows[:: max(1, len(rows) // 500)]} - {""} for at in range(width))
    return [
        (sum(bool(pictures.find(text)) for text in cells), sum(map(has_picture_suffix, cells))) for cells in columns
    ]


def _header(sample: dict[int, Row], file: int, pictures: PictureIndex) -> tuple[Row, int]:
    """The last of the rows at the top that neither name a picture nor look like the rows below."""
    top, above = list(sample.items())[:_TITLE_ROWS], []
    for line, row in top:
        name = cell(row, file)
        recurs = any(
            text and text == cell(other, at) for at, text in enumerate(row) for other in sample.values() if other != row
        )
        is_headed = any(map(headings.is_heading, row)) and not re.search(r"\d", name)
        if (
            has_picture_suffix(name)
            or (name and pictures.find(name))
            or (name and len(row) > 1 and recurs and not is_headed)
        ):
            break
        above.append((line, row))
    line, header = next((pair for pair in reversed(above) if len(pair[1]) > 1), (above[-1][0] if above else 0, ()))
    return header, line + 1


def _file_column(source: Source, columns: LabelColumns, rows: list[Row], hits: list[tuple[int, int]]) -> int:
    if not max(hits)[0]:
        example = ", ".join(rows[0])[:200] if rows else ""
        raise source.error(
            f"No column names any of the pictures. Is the folder the right one? The first row is {example!r}."
        )
    # A column of row numbers also fits pictures that are called 1.jpg, 2.jpg, ...
    fitting = [at for at, (found, _) in enumerate(hits) if 2 * found > max(hits)[0]]
    fitting = [at for at in fitting if hits[at][1]] or fitting
    stems = {tuple(re.sub(r"^.*[/\\]|\.\w+$", "", cell(row, at)) for row in rows) for at in fitting}
    if len(stems) > 1:
        raise _doubt(source, "Several columns name pictures", [{"file_column": columns.name(at)} for at in fitting])
    return max(fitting, key=lambda at: len(cell(rows[0], at)))


def _split_column(source: Source, columns: LabelColumns, rows: list[Row], rest: list[int]) -> int | None:
    for at in rest:
        values, heading = {cell(row, at) for row in rows} - {""}, cell(columns.header, at)
        is_headed = any(map(_SPLIT_HEADING.fullmatch, headings.words(heading)))
        if all(map(split_of, values)) and (is_headed or len(rest) > 1):
            return at
        if is_headed:
            odd = min(value for value in values if not split_of(value))
            raise source.error(
                f"The column {heading!r} seems to hold the split, but {odd!r} is none of train, val and test. Write "
                "those, or give --label-options split_column=False to split the pictures anew."
            )
    return None


def _label_columns(
    source: Source, columns: LabelColumns, rows: list[Row], rest: list[int], tree: Hierarchy | None
) -> list[int]:
    """One column, or several that nest, coarse to fine."""
    grid = Grid(
        columns.header,
        (tuple(bare(cell(row, at)) * (at in rest) for at in range(max(rest, default=0) + 1)) for row in rows),
    )
    values = {at: {cell(row, at) for row in rows} - {""} for at in rest}
    if len(rest) > 2 and all(cells <= {"0", "1", "0.0", "1.0"} for cells in values.values()):
        raise source.error(
            "The table has a column of 0 and 1 for each class. Write each picture's class in one column."
        )
    named = [at for at in rest if _heads_labels(grid.heading(at))]
    unknown = [at for at in rest if at not in named and not _heads_other(grid.heading(at))]
    if tree is not None:
        fitting = [at for at in rest if 2 * sum(map(bool, candidates(tree, list(values[at])))) > len(values[at])]
        named, unknown = (
            [at for at in fitting if at in named or at in unknown] or fitting or named,
            [] if fitting else unknown,
        )
    # A column that nests with the labels may be a rank in another language.
    nesting = [
        at
        for at in unknown
        if not named or any(grid.is_above(*pair) for other in named for pair in permutations((at, other)))
    ]
    nesting = [
        at
        for at in nesting
        if not named or (len(values[at]) > 1 and 2 * len(values[at]) <= len(rows) and not _is_numeric(values[at]))
    ]
    chosen = [*named, *nesting] or rest
    # Numbers beside names are their ids, or measurements.
    chosen = grid.ordered(sorted([at for at in chosen if not _is_numeric(values[at])] or chosen))
    if not chosen:
        raise source.error("There is no column of labels beside the pictures' names.")
    # Two ranks that go one to one group the leaves alike in either order.
    is_tree = all(
        grid.is_chain((a, b)) or (b != chosen[-1] and grid.count(a) == grid.count(b) == grid.count(a, b))
        for a, b in pairwise(chosen)
    )
    if len(chosen) > 1 and (not is_tree or (named and nesting) or _is_numeric(values[chosen[0]])):
        choices = [chosen] * is_tree + [[at] for at in reversed(chosen)]
        raise _doubt(
            source,
            "Several columns could hold the labels",
            [{"label_columns": list(map(columns.name, choice))} for choice in choices],
        )
    return chosen


def _is_numeric(values: set[str]) -> bool:
    return all(map(_NUMBER.fullmatch, values))


def _heads_labels(heading: str) -> bool:
    is_label = (
        headings.names_rank(heading) or headings.names_subject(heading) or _LABEL_HEADING.fullmatch(heading.lower())
    )
    return bool(is_label)


def _heads_other(heading: str) -> bool:
    is_place = any(map(_PLACE_HEADING.fullmatch, headings.words(heading)))
    return is_place or headings.names_remark(heading) or headings.names_identifier(heading)


def _doubt(source: Source, problem: str, choices: list[dict[str, Any]]) -> Exception:
    # Without spaces, at which a shell would split them. Headings are matched without theirs.
    offers = [
        f"{key}={value!r}".replace(" ", "").replace("'", "") for choice in choices for key, value in choice.items()
    ]
    return source.error(f"{problem}. Give --label-options {', or '.join(offers)}.")
