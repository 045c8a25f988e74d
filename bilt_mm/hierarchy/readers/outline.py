"""Outlines: a name on each line, whose depth is shown by indentation, bullets, numbers or a drawing."""

import re
from collections.abc import Mapping
from itertools import islice, pairwise
from typing import NamedTuple

from bilt_mm.hierarchy.limits import MAX_DEPTH
from bilt_mm.hierarchy.readers.cells import Row, Rows, cell
from bilt_mm.hierarchy.readers.source import COMMENT, Source
from bilt_mm.hierarchy.readers.values import mostly, without_point
from bilt_mm.hierarchy.tree import Hierarchy, NodePath

DEPTH_HEADINGS = ("level", "depth")
# What a spreadsheet leaves at the end of a line.
EMPTY_CELLS = ",; \t"
_BULLETS = r"─-╿•◦▪▸►·‣–—|`\\+*>-"
# A name may start with a dash, so marks need a space after them unless most lines have some.
_SPACED_MARKS = re.compile(rf"[\s{_BULLETS}]*([{_BULLETS}]\s|[o§]\t)\s*(?=\S)|\s*")
_ANY_MARKS = re.compile(rf"(\.\.+|\. |[o§]\t|[\s={_BULLETS}])*")
_NUMBER = re.compile(r"\s*(\d+(\.\d+)+\.?|\d+[.)]?|([a-z]|[ivx]+)[.)])\s+(?=\S)")
_HEADING = re.compile(r"(#+) +(?=\S)")
_MARKED_HEADING = re.compile(r"(.*:|\[.*\])\n.*|.*\n[-=]{3,}")
_EMPHASIS = re.compile(r"(?<!\S)(\*\*?)([^*\s][^*]*)\1(?=:?$)")
# Rules, and what the `tree` command prints around its drawing.
_NO_NODE = re.compile(
    rf"[\s={_BULLETS}]*|\d+ director(y|ies)(, \d+ files?)?|Folder PATH listing.*|Volume serial number.*"
)


class Item(NamedTuple):
    """A line of an outline. Headings have a negative first ``indent``, which puts them above all other lines."""

    line: int
    indent: tuple[int, int]
    marks: str
    name: str


def read_outline(source: Source, *, header: bool | None = None) -> Hierarchy:
    listed = items(source)
    if len({item.indent for item in listed}) == 1 and (tops := group_headings(source)):
        listed = [
            item._replace(indent=(-1, 0), name=item.name.removeprefix("[").removesuffix("]"))
            if item.line in tops
            else item
            for item in listed
        ]
    if header is None and len(listed) > 1:
        first, second = listed[:2]
        if " " in first.name and not first.marks and second.indent <= first.indent and second.line > first.line + 1:
            choices = [{"header": True}, {"header": False}]
            raise source.doubt(f"{first.name!r} could be a title or a class.", choices, first.line)
    listed = listed[bool(header) :]
    _refuse_mixed_indents(source, listed)
    return _tree_of_items(source, listed)


def table_outline(source: Source, headings: Row, rows: Rows) -> Hierarchy | None:
    """The tree of a table whose first column gives each name's depth, as 1, 2, 3 or as 1, 1.1, 1.1.1."""
    if len(rows) < 3 or not all(len(row) == 2 and re.fullmatch(r"[\d.]+", row[0]) for row in rows.values()):
        return None
    numbers = [without_point(row[0].rstrip(".")) for row in rows.values()]
    depths = [int(number) if number.isdecimal() else -1 for number in numbers]
    if any(number.rpartition(".")[0] == above for above, number in pairwise(numbers)):
        depths = [number.count(".") for number in numbers]
    # Numbered groups would stand together, and never return to an earlier one.
    elif cell(headings, 0).casefold() not in DEPTH_HEADINGS or depths == sorted(depths):
        return None
    if min(depths) < max(depths[0], 0) or any(below > above + 1 for above, below in pairwise(depths)):
        return None
    source.notes["depth"] = cell(headings, 0) or "column 0"
    return _tree_of_items(source, [Item(at, (0, n), "", rows[at][1]) for at, n in zip(rows, depths, strict=True)])


def _tree_of_items(source: Source, listed: list[Item]) -> Hierarchy:
    paths: dict[NodePath, int] = {}
    above: list[Item] = []
    bulleted = mostly(str.strip, (item.marks or " " for item in listed))
    for item, following in zip(listed, [*listed[1:], *listed[:1]], strict=True):
        is_prose = " " in item.name and item.name.endswith(".")
        if bulleted and not item.marks and (is_prose or following.indent <= item.indent):
            raise source.error(
                f"{item.name[:100]!r} is no item of the list. Give it a bullet, or remove it.", item.line
            )
        closed = None
        while above and above[-1].indent >= item.indent:
            closed = above.pop()
        if closed and closed.indent != item.indent and item.indent[0] >= 0:
            raise source.error(f"{item.name!r} is indented like none of the lines that it could follow.", item.line)
        above.append(item)
        if len(above) > MAX_DEPTH + 1:
            raise source.error(f"The outline is deeper than the limit of {MAX_DEPTH} levels.", item.line)
        paths.setdefault(tuple(other.name for other in above), item.line)
    return source.tree(without_root(source, paths))


def bare_lines(source: Source) -> dict[int, str]:
    """The lines that hold anything, without the empty cells at their ends."""
    return {at: bare for at, line in source.lines.items() if (bare := line.rstrip(EMPTY_CELLS))}


def group_headings(source: Source) -> set[int]:
    """The lines that may head groups where nothing is indented: those that are marked, or else follow a blank line."""
    lines = bare_lines(source)
    marked = {at for at, line in lines.items() if _MARKED_HEADING.fullmatch(f"{line}\n{lines.get(at + 1, '')}")}
    starts = {at for at in lines if at == 1 or not source.raw_lines[at - 2].strip(EMPTY_CELLS)}
    return next((tops for tops in (marked, starts) if sum(at + 1 in lines for at in tops) > 1), set())


def items(source: Source, limit: int | None = None) -> list[Item]:
    """The lines that name a node."""
    # In any other file, "# Birds" is a comment.
    is_markdown = source.suffix in (".md", ".markdown")
    listed = (
        (number, _EMPHASIS.sub(r"\2", line))
        for number, line in enumerate((line.rstrip(EMPTY_CELLS) for line in source.raw_lines), start=1)
        if not _NO_NODE.fullmatch(line) and (not COMMENT.match(line) or _HEADING.match(line))
    )
    lines = dict(islice(listed, limit))
    plain = [line for line in lines.values() if not _HEADING.match(line)]
    marked = mostly(lambda line: _marks(_ANY_MARKS, line).strip(), plain)
    has_headings = is_markdown or (marked and len(plain) + 1 < len(lines))
    # Numbers that neither nest nor close with a mark are ids, or part of the names.
    numbers = [match[1] for line in plain if (match := _NUMBER.match(line))]
    nested = {number.rstrip(".").rpartition(".")[0] for number in numbers} & {number.rstrip(".") for number in numbers}
    numbered = (nested or all(number[-1] in ".)" for number in numbers)) and mostly(
        lambda line: _NUMBER.match(line) or _marks(_SPACED_MARKS, line).strip(), plain
    )

    found = []
    for number, line in lines.items():
        if prefix := _marks(_HEADING, line):
            if not has_headings:
                continue
            indent = (-1, len(prefix.rstrip()))
        elif numbered and (prefix := _marks(_NUMBER, line)):
            # "9." and "10." are as deep as a bullet in their place.
            spaces = prefix.removesuffix(prefix.lstrip())
            indent = (0, prefix.strip(". \t").count(".") if nested else _width(spaces) + 1)
        else:
            prefix = _marks(_ANY_MARKS if marked else _SPACED_MARKS, line)
            indent = (0, _width(prefix.rstrip() or prefix))
        name = line[len(prefix) :].removesuffix(":").removesuffix("/").strip()
        found.append(Item(number, indent, prefix.strip(), name))
    return found


def without_root(source: Source, paths: Mapping[NodePath, int | None]) -> Mapping[NodePath, int | None]:
    """A single top node is the root, and no level."""
    tops = {path[0] for path in paths}
    if len(tops) != 1 or len(paths) == 1:
        return paths
    source.notes["root"] = tops.pop()
    return {path[1:]: line for path, line in paths.items() if len(path) > 1}


def _marks(pattern: re.Pattern[str], line: str) -> str:
    return match[0] if (match := pattern.match(line)) else ""


def _width(prefix: str) -> int:
    return len(prefix.expandtabs(4))


def _refuse_mixed_indents(source: Source, listed: list[Item]) -> None:
    """Nobody knows how wide the writer's tabs were."""
    first_with = {source.raw_lines[item.line - 1][0]: item.line for item in reversed(listed)}
    if {" ", "\t"} <= first_with.keys():
        line = max(first_with[" "], first_with["\t"])
        raise source.error("Some lines are indented with tabs and some with spaces. Use one of them.", line)
