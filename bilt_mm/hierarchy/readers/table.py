"""Lineage tables: one row for each class, one column for each rank."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from bilt_mm.hierarchy.limits import MAX_DEPTH
from bilt_mm.hierarchy.readers import separators, values
from bilt_mm.hierarchy.readers.cells import Row, Rows, cell, read_rows
from bilt_mm.hierarchy.readers.column_roles import Layout, Roles
from bilt_mm.hierarchy.readers.headings import names_lineage, names_own_rank
from bilt_mm.hierarchy.readers.outline import table_outline
from bilt_mm.hierarchy.readers.source import Source, natural_order
from bilt_mm.hierarchy.readers.table_columns import Columns, as_list, find_columns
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
    **more: Any,
) -> Hierarchy:
    """``more`` holds the other options of :func:`tree_of_rows`."""
    named = as_list(columns) + as_list(alias_columns) + as_list(more.get("index_column"))
    wanted = [column for column in named if isinstance(column, str)]
    headings, rows = split_header(source, read_rows(source, delimiter), header, wanted)
    if not rows:
        raise source.error("The tree is empty: there is no row below the header.")
    _refuse_footer(source, rows)
    if header is None and not headings:
        _warn_of_title(source, rows)
    # A single column of paths is another format, so here it is a list of classes.
    if all(len(row) == 1 for row in rows.values()):
        more.setdefault("separator", False)
    more |= {"missing": missing, "fill_down": fill_down, "keep_rankless": keep_rankless}
    return tree_of_rows(source, headings, rows, columns=columns, alias_columns=alias_columns, **more)


def tree_of_rows(
    source: Source,
    headings: Row,
    rows: Rows,
    *,
    columns: Columns | None = None,
    alias_columns: Columns | None = None,
    index_column: str | int | None = None,
    separator: str | bool | None = None,
    max_levels: int | None = None,
    missing: Sequence[str] | None = None,
    fill_down: bool | None = None,
    keep_rankless: bool | None = None,
) -> Hierarchy:
    """The tree of rows from any format."""
    if missing:
        blank = set(map(str, as_list(missing)))
        # The command line turns NaN into a number.
        blank |= {"NaN"} if "nan" in blank and "nan" not in as_list(missing) else set()
        rows = {line: tuple("" if text in blank else text for text in row) for line, row in rows.items()}
    if columns is None and alias_columns is None and (outlined := table_outline(source, headings, rows)):
        return outlined
    layout = _layout(source, headings, rows, columns, alias_columns, index_column)
    marks = _separators(source, headings, rows, layout.ranks, separator, are_chosen=columns is not None)
    # Class folders and labels bear the joined name.
    if len(layout.ranks) == 1 and not {*marks.values()}.isdisjoint(separators.JOINERS + separators.NAME_MARKS):
        layout.aliases += layout.ranks
    lineages = _lineages(headings, rows, layout.ranks, marks, max_levels)
    if missing is None:
        _refuse_missing_marks(source, lineages)
    lineages = _filled_down(source, lineages, fill_down)
    if layout.index is not None:
        lineages = _by_index(source, lineages, {line: cell(row, layout.index) for line, row in rows.items()})

    paths: dict[NodePath, int] = {}
    aliases: dict[NodePath, list[str]] = {}
    rankless = []
    for line, path in lineages.items():
        others = [text for at in layout.aliases if (text := cell(rows[line], at))]
        if alias_columns is None:
            others = list(map(values.without_point, others))
        if not path:
            if not (keep_rankless and others):
                rankless.append(line)
                continue
            path = (others[-1],)
        paths.setdefault(path, line)
        if others:
            aliases[path] = list(dict.fromkeys([*aliases.get(path, ()), *others]))
    if rankless and keep_rankless is not False:
        message = (
            f"Left out {len(rankless)} row(s) with no rank, of which this is the first. keep_rankless=True "
            "makes each a top-level class named by its last alias; keep_rankless=False silences this."
        )
        source.warn(message, rankless[0])
    level_names = None if marks else [cell(headings, at) for at in layout.ranks]
    return source.tree(paths, aliases, level_names)


def _layout(source: Source, headings: Row, rows: Rows, columns: Any, alias_columns: Any, index_column: Any) -> Layout:
    if columns is None and alias_columns is None:
        source.check_leaves(rows.values())
    widest = max(rows, key=lambda line: len(rows[line]))
    width = max(len(headings), len(rows[widest]))
    aliases = find_columns(source, alias_columns, headings, width)
    index = next(iter(find_columns(source, index_column, headings, width)), None)
    if columns is not None:
        layout = Layout(find_columns(source, columns, headings, width), aliases, index)
    elif len(rows[widest]) - len(aliases) > MAX_DEPTH:
        raise source.error(f"The limit is {MAX_DEPTH} levels. Pick the ranks with columns=.", widest)
    else:
        layout = Roles(source, headings, rows, aliases, index).layout()
    if not layout.ranks:
        raise source.error("No column is left as a rank. List the ranks with columns=.")
    if index is not None and index not in layout.aliases:
        layout.aliases.insert(0, index)

    used = {*layout.ranks, *layout.aliases}
    ignored = [at for at in range(width) if at not in used and (cell(headings, at) or not headings)]
    order = [] if layout.index is None else [layout.index]
    for topic, shown in {
        "ranks": layout.ranks,
        "aliases": layout.aliases,
        "ignored": ignored,
        "class order": order,
    }.items():
        if shown:
            source.notes[topic] = ", ".join(cell(headings, at) or f"column {at}" for at in shown)
    return layout


def _separators(
    source: Source, headings: Row, rows: Rows, ranks: list[int], given: str | bool | None, are_chosen: bool
) -> dict[int, str]:
    """The ranks whose cells are paths, each with its separator."""
    found = dict.fromkeys(ranks, str(given)) if given else {}
    for at in ranks if given is None else ():
        cells = {cell(row, at): None for row in rows.values()}
        marks: tuple[str, ...] = (" > ",)
        if names_lineage(cell(headings, at)):
            marks = separators.SEPARATORS + separators.NAME_MARKS
        elif len(ranks) == 1 and not are_chosen:
            marks = separators.SEPARATORS
        elif at != ranks[-1] and not are_chosen and (slash := separators.held_mark(cells, separators.SLASHES, True)):
            message = f"The cells of column {cell(headings, at) or at!r} could be paths or names."
            raise source.doubt(message, [{"separator": slash}, {"separator": False}])
        if mark := separators.evident_separator(source, cells, marks, bare=all(len(row) == 1 for row in rows.values())):
            found[at] = mark
    if found:
        source.notes["separator"] = repr(next(iter(found.values())))
    return found


def _lineages(headings: Row, rows: Rows, ranks: list[int], marks: dict[int, str], max_levels: int | None) -> Rows:
    """Each row's names, coarse to fine, without trailing blanks."""
    own_ranks = [
        at for at, text in enumerate(headings) if names_own_rank(text, (cell(row, at) for row in rows.values()))
    ]
    lineages = {}
    for line, row in rows.items():
        names: list[str] = []
        for at in ranks:
            text = cell(row, at)
            names += separators.split_path(text, marks[at], max_levels) if at in marks else (text,)
        # The row of a genus has its name in the column of genera too.
        if own_ranks and cell(row, own_ranks[0]).casefold() != "species" and names[-1] in names[:-1]:
            names.pop()
        while names and not names[-1]:
            names.pop()
        lineages[line] = tuple(names)
    return lineages


def _filled_down(source: Source, lineages: Rows, fill_down: bool | None) -> Rows:
    filled = {}
    above: NodePath = ()
    for line, path in lineages.items():
        blanks = next((at for at, name in enumerate(path) if name), 0)
        if blanks and fill_down is None:
            message = "The first rank is blank, which could mean 'as above', as merged cells do, or that it is unknown."
            raise source.doubt(message, [{"fill_down": True}, {"fill_down": False}], line)
        if fill_down and blanks > len(above):
            raise source.error("The row above has nothing to fill this row's leading blanks with.", line)
        filled[line] = above[:blanks] + path[blanks:] if fill_down else path
        above = filled[line] or above
    return filled


def _by_index(source: Source, lineages: Rows, indices: dict[int, str]) -> Rows:
    """A class for each index, in their order. ImageNet has two classes called "crane"."""
    path_of: dict[str, NodePath] = {}
    for line, index in indices.items():
        if not index or path_of.setdefault(index, lineages[line]) != lineages[line]:
            raise source.error(f"The class index {index!r} is blank, or that of another class too.", line)
    namesakes = Counter(path_of.values())
    ordered = {}
    for line in sorted(lineages, key=lambda line: natural_order(indices[line])):
        path = lineages[line]
        ordered[line] = (*path[:-1], f"{path[-1]} ({indices[line]})") if path and namesakes[path] > 1 else path
    return ordered


def _warn_of_title(source: Source, rows: Rows) -> None:
    """A first line of one cell, where no other class stands so high, is as likely a title as a class."""
    line, first = next(iter(rows.items()))
    if len(first) == 1 < len(rows) and all(
        len(row) > 1 and row[0] not in ("", first[0]) for at, row in rows.items() if at > line
    ):
        source.warn(
            f"{first[0][:200]!r} is read as a class. If it is a title, start it with '# '; header=False silences this.",
            line,
        )


def _refuse_missing_marks(source: Source, lineages: Rows) -> None:
    """Read as a name, "NA" would make kin of all that lack the rank."""
    for line, path in lineages.items():
        if not _LIKELY_MISSING.isdisjoint(path):
            marks = sorted(_LIKELY_MISSING.intersection(name for other in lineages.values() for name in other))
            message = f"{min(_LIKELY_MISSING.intersection(path))!r} could be an empty cell or a name."
            raise source.doubt(message, [{"missing": marks}, {"missing": []}], line)


def _refuse_footer(source: Source, rows: Rows) -> None:
    line = max(rows)
    name, *rest = rows[line]
    is_total = _TOTAL.fullmatch(name) and not any(map(str.isalpha, "".join(rest)))
    is_note = not rest and ": " in name and line - 1 not in rows and len(rows) > 1
    if is_total or is_note:
        raise source.error(f"{name!r} looks like a total or a note. Remove the row, or start it with '# '.", line)
