"""Recognising a file's format: by its syntax where it has one, or else by how well each format fits its lines."""

import re
from collections.abc import Mapping
from typing import Any

from bilt_mm.hierarchy.readers import values
from bilt_mm.hierarchy.readers.aircraft import annotation_folder
from bilt_mm.hierarchy.readers.cells import sample
from bilt_mm.hierarchy.readers.fits import FITS
from bilt_mm.hierarchy.readers.folders import subfolders
from bilt_mm.hierarchy.readers.inaturalist import FOLDER_NAME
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
    "separator": "paths",
}
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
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
    fits = {name: fit(source, lines, options.get("delimiter")) for name, fit in FITS.items()}
    best = [name for name, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1:
        message = f"This could be {' or '.join(map(_WORDING.__getitem__, best))}."
        raise source.doubt(message, [{"format": name} for name in best], next(iter(source.lines)))
    return best[0]


def _folder_format(source: Source) -> str:
    if annotation_folder(source.path):
        return "fgvc_aircraft"
    names = subfolders(source, source.path)
    if values.mostly(FOLDER_NAME.fullmatch, names):
        return "inat2021"
    splits = [name for name in names if name.casefold() in _SPLITS]
    # "train" beside "bus" and "truck" is a class.
    if len(splits) > 1 or (splits and splits == names):
        raise source.error(
            f"The folders {splits} look like splits. Give one of them, such as {source.path / splits[0]}, or "
            "format='folders' if they are classes."
        )
    return "folders"
