"""One path on each line: ``A > B > C``."""

import re

from bilt_mm.hierarchy.readers import values
from bilt_mm.hierarchy.readers.cells import Rows, sample
from bilt_mm.hierarchy.readers.headings import heads_list, names_rank
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.readers.table import tree_of_rows
from bilt_mm.hierarchy.readers.values import ARROWS, JOINERS, SLASHES
from bilt_mm.hierarchy.tree import Hierarchy, NodePath

__all__ = ["ARROWS", "SLASHES", "find_separator", "read_path_lines", "split_ids"]

# Google's product taxonomy also comes as "3237 - Animals & Pet Supplies > Live Animals".
_DASHED_ID = re.compile(r"(?P<id>\d+) - (?P<text>.+)")
_LEADING_ID = re.compile(r"(?P<id>\d+|[a-z]\d{5,})(\s*:\s*|[.)]?\s+)(?P<text>[^\s:>=→›»-].*)")
_TRAILING_ID = re.compile(r"(?P<text>.*?[^\s:>→›»])(:\s*|\s+)(?P<id>\d+)")


def read_path_lines(source: Source, *, separator: str | None = None, header: bool | None = None) -> Hierarchy:
    if separator and not isinstance(separator, str):
        raise source.error(f"separator={separator!r} must be text, such as '/'.")
    lines = {number: _unquoted(line) for number, line in source.lines.items()}
    ids, texts = split_ids(lines)
    separator = separator or find_separator(source, ARROWS) or values.path_separator(texts.values())
    # A list of classes may have a slash here and there.
    if not ids or values.mostly(lambda text: "/" in text or "\\" in text, texts.values()):
        separator = separator or find_separator(source, SLASHES)
    if not header and values.are_indices(ids.values()) and not all(map(_DASHED_ID.match, lines.values())):
        rows: Rows = {number: (ids[number], text) for number, text in texts.items()}
        return tree_of_rows(source, ("index", ""), rows, index_column=0, separator=separator or False, missing=[])
    if separator:
        source.notes["separator"] = repr(separator)

    paths: dict[NodePath, int] = {}
    aliases: dict[NodePath, list[str]] = {}
    for number, text in texts.items():
        names = values.split_path(text, separator or ">")
        if not any(names):
            raise source.error("The path has no names.", number)
        if ids and names in paths and ids[number] not in aliases[names] and not _DASHED_ID.match(lines[number]):
            names = (*names[:-1], f"{names[-1]} ({ids[number]})")
        paths.setdefault(names, number)
        # Class folders and labels bear the joined name.
        if ids or (separator in JOINERS + values.NAME_MARKS and len(names) > 1):
            aliases[names] = [ids.get(number, text)]

    first = next(iter(paths), ())
    if header is None and len(paths) > 1 and sum(path[0] == first[0] for path in paths) == 1:
        header = all(map(names_rank, first)) if len(first) > 1 else heads_list(first[0])
        if not header and len(first) == 1 and " " in first[0] and paths[first] + 1 not in lines:
            choices = [{"header": True}, {"header": False}]
            raise source.doubt(f"{first[0]!r} could be a title or a class.", choices, paths[first])
    if header:
        source.notes["header"] = f"line {paths.pop(first, 1)}"
        aliases.pop(first, None)
    return source.tree(paths, aliases, first if header else None)


def split_ids(lines: dict[int, str]) -> tuple[dict[int, str], dict[int, str]]:
    """The id that starts or ends each line, if they all have one of their own, and the rest of each line."""
    for pattern in (_DASHED_ID, _LEADING_ID, _TRAILING_ID):
        if not all(map(pattern.fullmatch, lines.values())):
            continue
        matches = {number: match for number, line in lines.items() if (match := pattern.fullmatch(line))}
        ids, texts = ({number: match[part] for number, match in matches.items()} for part in ("id", "text"))
        if len(set(ids.values())) < len(set(lines.values())):
            continue
        if pattern is _DASHED_ID:
            return ids, texts
        # "Boeing 737", "grade 1" and "20 pence" are names.
        distinct = 1 < len(set(texts.values())) > 2 / 3 * len(texts) and not values.are_ids(texts.values())
        coded = pattern is _LEADING_ID and (
            not values.are_numbers(ids.values()) or values.path_separator(texts.values())
        )
        if distinct and (coded or values.are_indices(ids.values())):
            return ids, texts
    return {}, lines


def find_separator(source: Source, candidates: tuple[str, ...]) -> str | None:
    """The candidate that most lines hold, if any does."""
    lines = sample(source)
    counts = {mark: sum(mark in line for line in lines) for mark in candidates}
    best = max(counts, key=counts.__getitem__)
    # With spaces around it everywhere, ">" may also be part of a name, as in "Screens > >50 inch".
    if best == " > " and any(re.search(r"\S>| >[^\s\d=]", line) for line in source.lines.values()):
        return ">"
    return best if counts[best] else None


def _unquoted(line: str) -> str:
    """A spreadsheet quotes a line that holds a comma."""
    return line[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', line) else line
