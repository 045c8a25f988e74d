"""Telling a table's ranks from its ids, counts and notes."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from bilt_mm.hierarchy.readers import headings
from bilt_mm.hierarchy.readers.cells import Row, Rows, cell
from bilt_mm.hierarchy.readers.source import Source

Columns = Sequence[str | int] | str | int

# With fewer rows than this, a rank that splits no group is nothing unusual.
_MANY_ROWS = 8
_NUMBER = re.compile(r"[-+]?\d[\d.,:/ -]*%?")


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
    """The columns that are ranks, apart from those ``taken``. A column in doubt is an error."""
    distinct = list(dict.fromkeys(rows.values()))
    cells = {at: column for at, column in enumerate(zip_longest(*distinct, fillvalue="")) if at not in taken}
    used = [at for at in cells if any(cells[at])]
    # An empty column between two ranks is a rank that nobody filled in, unless the header leaves it out too.
    ranks = [at for at in cells if at in used or (used and at > used[0] and (not header or cell(header, at)))]

    def count_paths(columns: Sequence[int]) -> int:
        return len(set(zip(*(cells[at] for at in columns), strict=True)))

    def doubt(column: int, reason: str, likely: Sequence[int]) -> Exception:
        unique_headings = all(cell(header, at) and header.count(header[at]) == 1 for at in likely)
        example = [header[at] for at in likely] if unique_headings else list(likely)
        return source.error(
            f"Column {cell(header, column) or column!r} may not be a rank: {reason}. List the ranks, coarse "
            f"to fine, by heading or position, such as columns={example or [column]}; alias_columns= keeps "
            "ids and second names.",
            next((line for line, row in rows.items() if cell(row, column)), None),
        )

    plain = [at for at in ranks if not headings.names_remark(cell(header, at))]
    if len(plain) < len(ranks) and len(plain) > 1 and count_paths(plain) == count_paths(ranks):
        ranks = plain
    if len(ranks) < 2:
        return ranks

    if header:
        named = [at for at in plain if cell(header, at)]
        likely = [at for at in named if not headings.names_identifier(header[at])]
        # In "group_id,class_id" and "group,id" the ids are all that names the nodes.
        if not likely or (ranks == [*likely, ranks[-1]] and len(likely) == 1 and not _unique(cells[likely[0]])):
            likely = named
        for at in ranks:
            if at not in likely:
                raise doubt(at, "its heading says otherwise" if cell(header, at) else "it has no heading", likely)
        order = [name for at in ranks if (name := header[at].casefold()) in headings.LINNAEAN_RANKS]
        # "class" is also the everyday word for a leaf.
        order = [name for name in order if name != "class"]
        if order != sorted(order, key=headings.LINNAEAN_RANKS.index):
            raise doubt(ranks[0], "the headings do not run from coarse to fine", ranks[::-1])

    first, second, last = ranks[0], ranks[1], ranks[-1]
    paths = count_paths(ranks)
    if paths > 2 and count_paths([first]) == paths and not headings.names_top_rank(cell(header, first)):
        if any(not _unique(cells[at]) for at in ranks[1:]):
            falling = len(set(cells[last])) <= len(set(cells[second])) and not _numeric(cells[first])
            reason = "it differs in every row, while a later column repeats"
            # A last column that splits next to nothing is likely a second name.
            finest = -1 if count_paths(ranks[1:-1]) > 0.95 * paths else None
            raise doubt(first, reason, ranks[::-1] if falling else ranks[1:finest])
        if _numeric(cells[first]) and not _numeric(cells[second]):
            raise doubt(first, "it holds another number in every row", ranks[1:])
    if not headings.names_rank(cell(header, last)) and count_paths(ranks[:-1]) == paths:
        counts = _numeric(cells[last]) and not _numeric(cells[ranks[-2]])
        repeats = paths > 2 and not _unique(cells[last])
        # Without a header, a mostly empty last column is what a ragged tree looks like.
        idle = paths >= _MANY_ROWS and bool(header or all(cells[last]))
        after_ranks = headings.names_rank(cell(header, ranks[-2]))
        if (counts or repeats or idle or after_ranks) and cells[last] != cells[ranks[-2]]:
            raise doubt(last, "it tells no two rows apart", ranks[:-1])
    return ranks


def _unique(cells: Row) -> bool:
    filled = list(filter(None, cells))
    return len(set(filled)) == len(filled)


def _numeric(cells: Row) -> bool:
    return any(cells) and all(map(_NUMBER.fullmatch, filter(None, cells)))
