"""One path on each line: ``A > B > C``."""

import re

from bilt_mm.hierarchy.readers import separators, values
from bilt_mm.hierarchy.readers.cells import Rows, sample
from bilt_mm.hierarchy.readers.doubts import typed
from bilt_mm.hierarchy.readers.headings import heads_list, names_lineage, names_rank
from bilt_mm.hierarchy.readers.line_ids import DASHED_ID, split_ids, warn_of_numbers
from bilt_mm.hierarchy.readers.separators import ARROWS, JOINERS, NAME_MARKS, SEPARATORS, SLASHES
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.readers.table import tree_of_rows
from bilt_mm.hierarchy.tree import Hierarchy, NodePath

__all__ = ["ARROWS", "SLASHES", "find_separator", "read_path_lines"]


def read_path_lines(
    source: Source,
    *,
    separator: str | bool | None = None,
    header: bool | None = None,
    max_levels: int | None = None,
    numbered: bool | None = None,
) -> Hierarchy:
    if separator and not isinstance(separator, str):
        raise source.error(f"separator={separator!r} must be text, such as '/'.")
    lines = {number: _unquoted(line) for number, line in source.lines.items() if line != "."}
    ids, texts = split_ids(lines, numbered)
    if numbered and not ids:
        raise source.error("numbered=True needs another number at the start of each line, or at the end of each.")
    if numbered is None and not ids:
        warn_of_numbers(source, lines)
    is_dashed = all(map(DASHED_ID.match, lines.values()))
    if separator is None:
        separator = find_separator(source, ARROWS) or _separator(source, list(texts.values()), bool(ids), is_dashed)
    if not (header or is_dashed) and values.are_indices(ids.values()):
        rows: Rows = {number: (ids[number], text) for number, text in texts.items()}
        return tree_of_rows(
            source, ("index", ""), rows, index_column=0, separator=separator, max_levels=max_levels, missing=[]
        )
    if separator:
        source.notes["separator"] = repr(separator)

    paths: dict[NodePath, int] = {}
    aliases: dict[NodePath, list[str]] = {}
    for number, text in texts.items():
        names = separators.split_path(text, str(separator), max_levels) if separator else (text,)
        if not any(names):
            raise source.error("The path has no names.", number)
        if ids and names in paths and ids[number] not in aliases[names] and not is_dashed:
            names = (*names[:-1], f"{names[-1]} ({ids[number]})")
        paths.setdefault(names, number)
        # Class folders and labels bear the joined name.
        if ids or (separator in JOINERS + NAME_MARKS and len(names) > 1):
            aliases[names] = [ids.get(number, text)]

    first = next(iter(paths), ())
    if header is None and len(paths) > 1 and sum(path[0] == first[0] for path in paths) == 1:
        header = all(map(names_rank, first)) if len(first) > 1 else heads_list(first[0]) or names_lineage(first[0])
        if not header and len(first) == 1 and " " in first[0] and paths[first] + 1 not in lines:
            choices = [{"header": True}, {"header": False}]
            raise source.doubt(f"{first[0]!r} could be a title or a class.", choices, paths[first])
    if header:
        source.notes["header"] = f"line {paths.pop(first, 1)}"
        aliases.pop(first, None)
    return source.tree(paths, aliases, first if header else None)


def find_separator(source: Source, candidates: tuple[str, ...]) -> str | None:
    """The candidate that most lines hold, if any does."""
    lines = sample(source)
    counts = {mark: sum(mark in line for line in lines) for mark in candidates}
    best = max(counts, key=counts.__getitem__)
    # With spaces around it everywhere, ">" may also be part of a name, as in "Screens > >50 inch".
    if best == " > " and any(re.search(r"\S>| >[^\s\d=]", line) for line in source.lines.values()):
        return ">"
    return best if counts[best] else None


def _separator(source: Source, texts: list[str], has_ids: bool, is_dashed: bool) -> str | bool:
    """Slashes on plain lines have always separated, and checkpoints depend on it, so a doubt is only a warning."""
    slash = None if has_ids and not is_dashed else find_separator(source, SLASHES)
    if not slash or (separators.held_mark(texts, JOINERS, shared=True) and not separators.held_mark(texts, SLASHES)):
        return separators.evident_separator(source, texts, SEPARATORS, bare=not has_ids) or False
    if stray := separators.stray_slash(texts, slash):
        source.warn(
            f"{stray[:200]!r} is split at every {slash!r}. If a name holds one, give "
            f"{typed(next(o for o in separators.readings(texts, slash) if o != {'separator': slash}))}; "
            f"separator={slash!r} silences this."
        )
    return slash


def _unquoted(line: str) -> str:
    """A spreadsheet quotes a line that holds a comma."""
    return line[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', line) else line
