"""Recognising a file's format: by its syntax where it has one, or else by how well each format fits its lines."""

import re
from collections.abc import Mapping
from typing import Any

from bilt_mm.hierarchy.readers import values
from bilt_mm.hierarchy.readers.aircraft import annotation_folder
from bilt_mm.hierarchy.readers.cells import find_delimiter, sample
from bilt_mm.hierarchy.readers.fits import FITS, Fit, holds_cells
from bilt_mm.hierarchy.readers.folders import subfolders
from bilt_mm.hierarchy.readers.inaturalist import FOLDER_NAME
from bilt_mm.hierarchy.readers.line_ids import warn_of_numbers
from bilt_mm.hierarchy.readers.outline import EMPTY_CELLS, bare_lines, group_headings
from bilt_mm.hierarchy.readers.source import Source

_BY_SUFFIX = {
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    **dict.fromkeys([".yaml", ".yml"], "yaml"),
    **dict.fromkeys([".xml", ".opml"], "xml"),
    **dict.fromkeys([".nwk", ".newick"], "newick"),
}
_BY_SYNTAX = {
    # Python's dictionaries are valid YAML, and not JSON.
    "yaml": re.compile(r"\{\s*(\d+|'[^']*'):|\[\s*'|[\w ]+: \[.*\]$", re.MULTILINE),
    "json": re.compile(r'\{|\[\s*["{\[]|\[$', re.MULTILINE),
    "xml": re.compile(r"<[?!]|<(\w+)[\s>].*</\1>\Z", re.DOTALL),
    "newick": re.compile(r"(\[[^\]]*\]\s*)?\(.*\)[^()\n]*;\Z", re.DOTALL),
}
_BY_OPTION = {
    **dict.fromkeys(["columns", "alias_columns", "index_column"], "table"),
    "direction": "edges",
    "numbered": "paths",
}
_WORDING = {
    "paths": "a path on each line",
    "edges": "an edge list",
    "outline": "an outline",
    "inat2021": "iNaturalist's folder names",
    "table": "a table or list of classes",
}


def detect_format(source: Source, options: Mapping[str, Any]) -> str:
    """The format that fits best. Where several do, a doubt offers them."""
    if source.path.is_dir():
        return _folder_format(source)
    if source.suffix in _BY_SUFFIX:
        return _BY_SUFFIX[source.suffix]
    text = "\n".join(source.lines.values())
    if not text and source.suffix == ".md":
        return "outline"  # of nothing but headings
    if not text:
        raise source.error("The tree is empty: it needs at least one class.")
    for name, syntax in _BY_SYNTAX.items():
        if syntax.match(text):
            return name
    for option, name in _BY_OPTION.items():
        if option in options:
            return name
    lines = sample(source)
    if "separator" in options:
        has_columns = all(holds_cells(line.replace(str(options["separator"]), " ")) for line in lines)
        return "table" if has_columns else "paths"
    fits = {name: fit(source, lines, options.get("delimiter")) for name, fit in FITS.items()}
    best = [name for name, fit in fits.items() if fit == max(fits.values())]
    if fits[best[0]] == Fit.POSSIBLE and not options.get("delimiter") and _is_one_column(source, lines):
        best = _readings_of_list(source, best)
    if len(best) > 1:
        message = f"This could be {' or '.join(map(_WORDING.__getitem__, best))}."
        raise source.doubt(message, [{"format": name} for name in best], next(iter(source.lines)))
    return best[0]


def _is_one_column(source: Source, lines: list[str]) -> bool:
    delimiter = find_delimiter(source)
    return not (delimiter and any(delimiter in line.rstrip(EMPTY_CELLS) for line in lines))


def _readings_of_list(source: Source, best: list[str]) -> list[str]:
    """What passes for a flat list may hold groups or ids. Many are flat lists, so weak signs only warn."""
    lines, tops = bare_lines(source), group_headings(source)
    words = [line.split() for line in sample(source)]
    if len({*map(len, words)}) == 1 and len(words[0]) > 2 and sum(map(values.are_ids, zip(*words, strict=True))) > 1:
        raise source.doubt("Spaces could separate columns.", [{"delimiter": "space"}, {"format": "table"}])
    if not tops:
        warn_of_numbers(source, lines)
        return best
    looks = {at: (line[0].isupper(), line.isupper(), line[-1] in ":]") for at, line in lines.items()}
    stand_out = {looks[at] for at in tops}.isdisjoint(looks[at] for at in lines if at not in tops)
    if stand_out or len(best) > 1 or re.search(r"^(---|===)", source.text, re.MULTILINE):
        return list(dict.fromkeys(["outline", *best]))
    source.warn(
        f"The file is read as a flat list. If lines like {lines[min(tops)][:100]!r} head the lines below them, give "
        "format='outline'; format='table' silences this."
    )
    return best


def _folder_format(source: Source) -> str:
    if annotation_folder(source.path):
        return "fgvc_aircraft"
    names = subfolders(source, source.path)
    if values.mostly(FOLDER_NAME.fullmatch, names):
        return "inat2021"
    splits = [name for name in names if name.casefold() in values.SPLITS]
    # "train" beside "bus" and "truck" is a class.
    if len(splits) > 1 or (splits and splits == names):
        raise source.error(
            f"The folders {splits} look like splits. Give one of them, such as {source.path / splits[0]}, or "
            "format='folders' if they are classes."
        )
    return "folders"
