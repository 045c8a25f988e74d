"""Recognising a file's format from its name, its options and its lines."""

import re
from collections.abc import Mapping
from typing import Any

from bilt_mm.hierarchy.readers import edges
from bilt_mm.hierarchy.readers.aircraft import annotation_folder
from bilt_mm.hierarchy.readers.cells import Rows, find_delimiter, read_rows, sample
from bilt_mm.hierarchy.readers.folders import subfolders
from bilt_mm.hierarchy.readers.inaturalist import FOLDER_NAME
from bilt_mm.hierarchy.readers.path_lines import ARROWS, SLASHES, find_separator
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.readers.table_header import reads_as_header

_BY_SUFFIX = {".json": "json", ".yaml": "yaml", ".yml": "yaml"}
_BY_OPTION = {"columns": "table", "alias_columns": "table", "direction": "edges", "separator": "paths"}
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def detect_format(source: Source, options: Mapping[str, Any]) -> str:
    """The format's name. Where two readings are plausible, an error asks for ``format=``."""
    if source.path.is_dir():
        return _folder_format(source)
    if source.suffix in _BY_SUFFIX:
        return _BY_SUFFIX[source.suffix]
    for option, name in _BY_OPTION.items():
        if option in options:
            return name
    lines = sample(source)
    if not lines:
        raise source.error("The tree is empty: it needs at least one class.")
    if re.match(r'\{|\[\s*(["{\[]|$)', lines[0]):
        return "json"
    if 2 * sum(bool(FOLDER_NAME.fullmatch(line)) for line in lines) > len(lines):
        return "inat2021"
    if "delimiter" not in options and _has_arrows(source, lines):
        return "paths"
    delimiter = options.get("delimiter") or find_delimiter(source)
    if delimiter is None:
        return _undelimited_format(source, lines)
    # Spares a large lineage table from being split twice.
    if sum(line.count(delimiter) > 1 for line in lines) > 100 and "parent" not in "".join(lines[:20]).lower():
        return "table"
    return _delimited_format(source, read_rows(source, delimiter))


def _folder_format(source: Source) -> str:
    if annotation_folder(source.path):
        return "fgvc_aircraft"
    names = subfolders(source, source.path)
    if 2 * sum(bool(FOLDER_NAME.fullmatch(name)) for name in names) > len(names):
        return "inat2021"
    splits = [name for name in names if name.casefold() in _SPLITS]
    # "train" beside "bus" and "truck" is a class.
    if len(splits) > 1 or (splits and splits == names):
        raise source.error(
            f"The folders {splits} look like splits. Give one of them, such as {source.path / splits[0]}, or "
            "format='folders' if they are classes."
        )
    return "folders"


def _has_arrows(source: Source, lines: list[str]) -> bool:
    arrow = find_separator(source, ARROWS)
    if arrow is None:
        return False
    with_arrow = sum(arrow in line for line in lines)
    # A comma followed by a space is prose: "Birds > Ducks, Geese".
    with_cells = sum(bool(re.search(r"[\t;|]|,(?! )", re.sub(r'^"[^"]*"$', "", line))) for line in lines)
    if 2 * with_cells <= with_arrow:
        return 2 * with_arrow >= len(lines) or _share_a_start(lines, arrow) or not find_delimiter(source)
    if 2 * with_arrow < with_cells:
        return False
    raise _ambiguous(source, f"paths separated by {arrow!r} (format='paths') or a table (format='table')")


def _delimited_format(source: Source, rows: Rows) -> str:
    line = edges.edge_header(rows)
    body = {number: row for number, row in rows.items() if number > (line or 0)}
    if line and edges.headed_columns(rows[line], body):
        return "edges"
    if any(len(row) > 2 for row in rows.values()):
        return "table"
    first = next((row for row in rows.values() if len(row) == 2), ("",))
    if edges.evidently_edges(body.values()):
        if not reads_as_header(first) or first[0].casefold() in ("source", "child", "id", "node"):
            return "edges"
    elif edges.count_links(body.values())[0] and not reads_as_header(first):
        raise _ambiguous(source, "an edge list (format='edges') or a table of two ranks (format='table')")
    return "table"


def _undelimited_format(source: Source, lines: list[str]) -> str:
    indents = {
        len(source.raw_lines[number - 1]) - len(source.raw_lines[number - 1].lstrip()) for number in source.lines
    }
    if all(len(line.split()) <= 2 for line in lines) and 2 * sum(" " in line for line in lines) > len(lines):
        rows = edges.edge_rows(source)
        header = edges.edge_header(rows)
        if edges.evidently_edges(rows.values()) or (header and edges.headed_columns(rows[header], rows)):
            return "edges"
        if source.suffix != ".csv" and all(" " in line and "/" not in line for line in lines):
            raise _ambiguous(source, "an edge list (format='edges') or a list of classes (format='table')")
    if slash := find_separator(source, SLASHES):
        share = sum(slash in line for line in lines) / len(lines)
        if share == 1 or (share > 0.5 and _share_a_start(lines, slash)):
            return "paths"
        if share >= 0.5 or _share_a_start(lines, slash):
            raise _ambiguous(source, f"paths (separator={slash!r}) or a list of classes (format='table')")
    if max(indents) - min(indents) > 1 or any(line.endswith(":") or line.startswith("- ") for line in lines):
        raise _ambiguous(
            source,
            "an outline, which must be valid YAML (format='yaml'), or a list of classes (format='table')",
        )
    if edges.evidently_edges([tuple(line.split()) for line in lines]) and sum(
        len(line.split()) == 2 for line in lines
    ) > 0.75 * len(lines):
        return "edges"
    return "table"


def _share_a_start(lines: list[str], separator: str) -> bool:
    """Whether some path begins as another line does."""
    starts = [line.split(separator)[0].strip() for line in set(lines)]
    return len(set(starts)) < len(starts)


def _ambiguous(source: Source, readings: str) -> Exception:
    return source.error(f"This could be {readings}. Say which.", next(iter(source.lines)))
