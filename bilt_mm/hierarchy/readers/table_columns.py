"""The columns that a table's options name."""

from collections.abc import Sequence

from bilt_mm.hierarchy.readers import headings
from bilt_mm.hierarchy.readers.cells import Row, Rows
from bilt_mm.hierarchy.readers.column_roles import Roles
from bilt_mm.hierarchy.readers.source import Source

Columns = Sequence[str | int] | str | int


def as_list(columns: Columns | None) -> list[str | int]:
    if columns is None:
        return []
    return list(columns) if isinstance(columns, list | tuple | range) else [columns]  # type: ignore[list-item]


def find_columns(source: Source, wanted: Columns | None, header: Row, width: int) -> list[int]:
    """The positions of columns given by heading or position."""
    positions = []
    for column in as_list(wanted):
        if isinstance(column, str):
            found = [at for at, text in enumerate(header) if text.casefold() == column.strip().casefold()]
            found = found or [
                at for at, text in enumerate(header) if headings.loosely(text) == headings.loosely(column)
            ]
        else:
            found = [column % width] if isinstance(column, int) and -width <= column < width else []
        if len(found) != 1:
            known = f"The headings are {list(header)}, and positions" if header else "Positions"
            raise source.error(
                f"There is {'more than one' if found else 'no'} column {column!r}. {known} run from 0 to {width - 1}."
            )
        positions += found
    return positions


def evident_ranks(source: Source, header: Row, rows: Rows, taken: Sequence[int]) -> list[int]:
    """The columns that are ranks, coarse to fine, apart from those ``taken``. A column in doubt is an error."""
    return Roles(source, header, rows, list(taken), None).layout().ranks
