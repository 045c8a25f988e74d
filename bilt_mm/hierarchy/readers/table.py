"""Lineage tables: one row for each class, one column for each rank."""

import re
from collections.abc import Sequence

from bilt_mm.hierarchy.limits import MAX_DEPTH
from bilt_mm.hierarchy.readers.cells import Rows, cell, read_rows
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.readers.table_columns import Columns, as_list, evident_ranks, find_columns
from bilt_mm.hierarchy.readers.table_header import split_header
from bilt_mm.hierarchy.tree import Hierarchy, NodePath

_LIKELY_MISSING = frozenset(["NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", r"\N", "-", "?"])
_TOTAL = re.compile(r"(grand )?totals?(:.*)?|\(?\d+ (rows?|records?)\b.*", re.IGNORECASE)


def read_table(
    source: Source,
    *,
    columns: Columns | None = None,
    alias_columns: Columns | None = None,
    header: bool | int | None = None,
    delimiter: str | None = None,
    missing: Sequence[str] | None = None,
    fill_down: bool | None = None,
    keep_rankless: bool | None = None,
) -> Hierarchy:
    wanted = [column for column in as_list(columns) + as_list(alias_columns) if isinstance(column, str)]
    headings, rows = split_header(source, read_rows(source, delimiter), header, wanted)
    if not rows:
        raise source.error("The tree is empty: there is no row below the header.")
    _refuse_footer(source, rows)
    if header is None and not headings:
        _warn_of_title(source, rows)
    if missing:
        blank = set(map(str, as_list(missing)))
        rows = {line: tuple("" if text in blank else text for text in row) for line, row in rows.items()}

    if columns is None and alias_columns is None:
        source.check_leaves(rows.values())

    widest = max(rows, key=lambda line: len(rows[line]))
    width = max(len(headings), len(rows[widest]))
    alias_positions = find_columns(source, alias_columns, headings, width)
    if columns is not None:
        ranks = find_columns(source, columns, headings, width)
    elif len(rows[widest]) - len(alias_positions) > MAX_DEPTH:
        raise source.error(f"The limit is {MAX_DEPTH} levels. Pick the ranks with columns=.", widest)
    else:
        ranks = evident_ranks(source, headings, rows, alias_positions)
    if not ranks:
        raise source.error("No column is left as a rank. List the ranks with columns=.")

    lineages = rows
    if ranks != list(range(width)):
        lineages = {line: tuple([cell(row, at) for at in ranks]) for line, row in rows.items()}
    if missing is None:
        _refuse_missing_marks(source, lineages)

    paths: dict[NodePath, int] = {}
    aliases: dict[NodePath, list[str]] = {}
    rankless = []
    above: NodePath = ()
    for line, path in lineages.items():
        while path and not path[-1]:
            path = path[:-1]
        others = [text for at in alias_positions if (text := cell(rows[line], at))]
        if not path:
            if not (keep_rankless and others):
                rankless.append(line)
                continue
            path = (others[-1],)
        elif not path[0]:
            path = _with_leading_blanks(source, line, path, above, fill_down)
        above = path
        paths.setdefault(path, line)
        if others:
            aliases[path] = list(dict.fromkeys([*aliases.get(path, ()), *others]))
    if rankless and keep_rankless is not False:
        message = (
            f"Left out {len(rankless)} row(s) with no rank, of which this is the first. keep_rankless=True "
            "makes each a top-level class named by its last alias; keep_rankless=False silences this."
        )
        source.warn(message, rankless[0])
    return source.tree(paths, aliases, [cell(headings, at) for at in ranks])


def _warn_of_title(source: Source, rows: Rows) -> None:
    """A first line of one cell, where no other class stands so high, is as likely a title as a class."""
    line, first = next(iter(rows.items()))
    if len(first) == 1 < len(rows) and all(
        len(row) > 1 and row[0] != first[0] for at, row in rows.items() if at > line
    ):
        source.warn(
            f"{first[0][:200]!r} is read as a class. If it is a title, start it with '# '; header=False silences this.",
            line,
        )


def _with_leading_blanks(
    source: Source, line: int, path: NodePath, above: NodePath, fill_down: bool | None
) -> NodePath:
    if fill_down is None:
        raise source.error(
            "The first rank is blank. Give fill_down=True if leading blanks mean 'as above', as merged cells "
            "do, or fill_down=False if the rank is unknown.",
            line,
        )
    if not fill_down:
        return path
    blanks = next(at for at, name in enumerate(path) if name)
    if blanks > len(above):
        raise source.error("The row above has nothing to fill this row's leading blanks with.", line)
    return above[:blanks] + path[blanks:]


def _refuse_missing_marks(source: Source, lineages: Rows) -> None:
    """Read as a name, "NA" would make kin of all that lack the rank."""
    for line, path in lineages.items():
        if not _LIKELY_MISSING.isdisjoint(path):
            mark = min(_LIKELY_MISSING.intersection(path))
            raise source.error(
                f"{mark!r} could be a name or an empty cell. Give missing=[{mark!r}] if it stands for "
                "nothing, or missing=[] if it is a name.",
                line,
            )


def _refuse_footer(source: Source, rows: Rows) -> None:
    line = max(rows)
    name, *rest = rows[line]
    is_total = _TOTAL.fullmatch(name) and not any(map(str.isalpha, "".join(rest)))
    is_note = not rest and ": " in name and line - 1 not in rows and len(rows) > 1
    if is_total or is_note:
        raise source.error(f"{name!r} looks like a total or a note. Remove the row, or start it with '# '.", line)
