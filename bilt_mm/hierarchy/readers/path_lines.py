"""One path on each line: ``A > B > C``."""

import re

from bilt_mm.hierarchy.readers.cells import sample
from bilt_mm.hierarchy.readers.headings import heads_list, names_rank
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.tree import Hierarchy, NodePath

ARROWS = ("->", "=>", ">>", " > ", ">", "→", "›", "»", "::")
SLASHES = ("/", "\\")
# Google's product taxonomy also comes as "3237 - Animals & Pet Supplies > Live Animals".
_LEADING_ID = re.compile(r"(\d+) - (.+)")


def read_path_lines(source: Source, *, separator: str | None = None, header: bool | None = None) -> Hierarchy:
    separator = separator or find_separator(source, ARROWS) or find_separator(source, SLASHES) or ">"
    if not isinstance(separator, str):
        raise source.error(f"separator={separator!r} must be text, such as '/'.")
    lines = {number: _unquoted(line) for number, line in source.lines.items()}
    numbered = all(map(_LEADING_ID.match, lines.values()))
    if numbered and lines:
        numbered = len({line.split()[0] for line in lines.values()}) == len(set(lines.values()))

    paths: dict[NodePath, int] = {}
    aliases = {}
    for number, line in lines.items():
        identifier, text = line.split(" - ", 1) if numbered else ("", line)
        names = _split(text.removeprefix(f".{separator}"), separator)
        if not any(names):
            raise source.error("The path has no names.", number)
        paths.setdefault(names, number)
        if identifier:
            aliases[names] = [identifier]

    first = next(iter(paths), ())
    if header is None and len(paths) > 1 and sum(path[0] == first[0] for path in paths) == 1:
        header = all(map(names_rank, first)) if len(first) > 1 else heads_list(first[0])
        if not header and len(first) == 1 and " " in first[0] and paths[first] + 1 not in lines:
            raise source.error(
                f"{first[0]!r} could be a title or a class. Give header=True or header=False.", paths[first]
            )
    if header:
        paths.pop(first, None)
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


def _split(text: str, separator: str) -> NodePath:
    return tuple(map(str.strip, text.removeprefix(separator).removesuffix(separator.rstrip()).split(separator)))


def _unquoted(line: str) -> str:
    """A spreadsheet quotes a line that holds a comma."""
    return line[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', line) else line
