"""The one table of pictures, and the file that holds it."""

from __future__ import annotations

import functools
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.matching import NO_NODE
from bilt_mm.messages import counted, escaped
from bilt_mm.photos.survey import survey
from bilt_mm.stored_state import upgraded, versioned
from bilt_mm.tables import TextFile, cell, write_csv

Label = tuple[str, ...]
"""Names from coarse to fine. It is empty where a picture has no label."""
SPLITS = ("train", "val", "calibration", "test")
HEADINGS = ("file", "label", "group", "split", "left_out", "id")
# What reading a table would drop or change: an apostrophe that leads, spaces at the ends, and the mark of an escape.
_FRAGILE = re.compile(r"^['\s]|\s$|%(?=[0-9A-Fa-f]{2})")
_FILES_TRIED, _FILES_NAMED = 100, 5


@dataclass(frozen=True, eq=False, repr=False)
class Manifest:
    """A row for each picture. A change gives a new Manifest.

    Each column is an array of shape (N,). Rows that hold the same text or label share it, and so cost 8 bytes each.

    Attributes:
        files: The paths by which the pictures are opened.
        ids: The :func:`content_id` of each, as int64; 0 for one that has not been read.
        labels: Each one's ``Label``, which may stop at any rank.
        groups: Its camera, site or specimen; empty if it has none.
        splits: One of ``SPLITS``; empty if it has none yet, or is left out.
        left_out: Why it is not used; empty if it is. What follows a colon is the detail.
    """

    files: np.ndarray
    ids: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    splits: np.ndarray
    left_out: np.ndarray

    @classmethod
    def of(cls, files: Sequence[str], **columns: Iterable[Any]) -> Manifest:
        """Of these files. The columns that are not given are empty."""
        blanks: dict[str, Any] = dict(labels=(), groups="", splits="", left_out="")
        filled = {name: column(columns.get(name, [blank] * len(files))) for name, blank in blanks.items()}
        return cls(column(files), np.zeros(len(files), np.int64), **filled)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: np.ndarray) -> Manifest:
        """Some rows, by their indices or by a mask."""
        return Manifest(**{name: values[rows] for name, values in vars(self).items()})

    def __deepcopy__(self, memo: dict[int, Any]) -> Manifest:
        # A config copies whatever it holds.
        return self

    def __repr__(self) -> str:
        return f"Manifest(pictures={len(self)})"

    @property
    def is_used(self) -> np.ndarray:
        """Whether each picture is not left out."""
        return self.left_out == ""

    @property
    def originals(self) -> np.ndarray:
        """For each picture, the first row with the same content."""
        _, first, inverse = np.unique(self.ids, return_index=True, return_inverse=True)
        return first[inverse]

    def rows(self, *splits: str) -> np.ndarray:
        """The indices of the pictures in these splits."""
        return np.flatnonzero(np.logical_or.reduce([self.splits == split for split in splits]) & self.is_used)

    def label_counts(self) -> Counter[Label]:
        """The number of pictures in use that have each label."""
        return Counter(filter(None, self.labels[self.is_used]))

    def nodes(self, tree: Hierarchy) -> np.ndarray:
        """The node that has each picture's label for its path, or else ``NO_NODE``."""
        nodes = {tree.path(node): node for node in range(tree.root)}
        return np.fromiter((nodes.get(label, NO_NODE) for label in self.labels), np.int64, len(self))

    def updated(self, rows: np.ndarray | slice, **columns: str | np.ndarray) -> Manifest:
        """With other values in some rows: one text for all of them, or an array."""
        changed = {name: getattr(self, name).copy() for name in columns}
        for name, values in columns.items():
            changed[name][rows] = values
        return replace(self, **changed)

    def without(self, rows: np.ndarray, reason: str | np.ndarray) -> Manifest:
        """With some rows left out."""
        return self.updated(rows, left_out=reason, splits="")

    def relabelled(self, new: Mapping[Label, Label]) -> Manifest:
        """With each label that ``new`` has replaced."""
        return replace(self, labels=column(new.get(label, label) for label in self.labels))

    def examined(self) -> Manifest:
        """With the ids of the pictures in use. Those that cannot be decoded are left out."""
        rows = np.flatnonzero(self.is_used)
        ids, problems = survey(self.files[rows].tolist())
        reasons = column(f"unreadable: {problem}" for problem in problems.values())
        return self.updated(rows, ids=ids).without(rows[list(problems)], reasons)

    def describe_left_out(self) -> list[str]:
        """A line for each reason, which counts the pictures and names the first few."""
        by_reason = defaultdict(list)
        for file, text in zip(self.files[~self.is_used], self.left_out[~self.is_used], strict=True):
            reason, colon, detail = text.partition(":")
            by_reason[reason].append(file + colon + detail)
        lines = []
        for reason, files in by_reason.items():
            # Paths are not cut short, since their ends tell them apart.
            named = ", ".join(map(escaped, files[:_FILES_NAMED]))
            more = f" and {len(files) - _FILES_NAMED:,} more" if len(files) > _FILES_NAMED else ""
            lines.append(f"Left out {counted(len(files), 'picture')} ({reason}): {named}{more}")
        return lines

    def write(self, path: Path) -> None:
        """As a CSV file, whose paths start at its own folder. Its last headings hold its version and that folder."""
        home = os.path.realpath(path.parent)
        files = _in_other_folders(self.files, lambda folder: _from_home(os.path.realpath(folder), home))
        facts = [f"{key}={value}" for key, value in versioned("pictures", saved_in=_encoded(home)).items()]
        text_cell = functools.cache(_encoded)
        path_cell = functools.cache(lambda label: label_cell(tuple(map(_encoded, label))))

        def rows() -> Iterator[Sequence[str]]:
            yield [*HEADINGS, *facts]
            columns = files, self.labels, self.groups, self.splits, self.left_out, self.ids.view(np.uint64)
            for file, label, group, split, left_out, content in zip(*columns, strict=True):
                # Without its prefix, a spreadsheet would take some ids for numbers, and round them.
                content_cell = f"0x{content:016x}" if content else ""
                yield _encoded(file), path_cell(label), text_cell(group), split, text_cell(left_out), content_cell

        write_csv(path, rows())

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Manifest:
        """What :meth:`write` wrote, even if it has been moved since, with its pictures or without them."""
        table = TextFile(path)
        rows = table.rows()
        _, header = next(rows, (0, ()))
        facts = dict(heading.split("=", 1) for heading in header if "=" in heading)
        if header[: len(HEADINGS)] != HEADINGS or not facts.get("format_version", "").isdecimal():
            raise table.error("This is no list of pictures as `bilt-mm fit` and `bilt-mm init` write it.")
        saved_in = decoded(upgraded("pictures", {**facts, "format_version": int(facts["format_version"])})["saved_in"])

        shared = functools.cache(decoded)
        readers: list[Callable[[str], Any]] = [decoded, functools.cache(_label_in), shared, shared, shared, _id_of]
        columns: list[list[Any]] = [[] for _ in HEADINGS]
        for line, row in rows:
            if cell(row, HEADINGS.index("split")) not in ("", *SPLITS):
                raise table.error(f"The split must be one of {', '.join(SPLITS)}, or be empty.", line)
            try:
                for at, (values, reader) in enumerate(zip(columns, readers, strict=True)):
                    values.append(reader(cell(row, at)))
            except ValueError:
                raise table.error("The id is damaged. Empty its cell.", line) from None
        files, labels, groups, splits, left_out, ids = columns

        home = os.path.realpath(table.path.parent)
        if not any(os.path.exists(os.path.join(home, file)) for file in files[:: 1 + len(files) // _FILES_TRIED]):
            home = saved_in
        files = list(_in_other_folders(files, lambda folder: shortest_path(os.path.join(home, folder))))
        manifest = cls.of(files, labels=labels, groups=groups, splits=splits, left_out=left_out)
        return replace(manifest, ids=np.array(ids, np.uint64).view(np.int64))


def column(values: Iterable[Any]) -> np.ndarray:
    """An array of shape (N,), even if the values are tuples."""
    return np.fromiter(values, object)


def label_cell(label: Label) -> str:
    """As a table has it: ``Fruit > Apple``. A ``>`` within a name is written ``%3E``."""
    return " > ".join(name.replace(">", "%3E") for name in label)


def decoded(text: str) -> str:
    """A cell of ours, without its escapes and without the apostrophe that keeps it from being a formula."""
    return unquote(text.removeprefix("'"), errors="surrogateescape")


def shortest_path(path: str) -> str:
    """An absolute path from the current folder, if it lies within that."""
    path, here = os.path.normpath(path), os.getcwd()
    return "" if path == here else path.removeprefix(os.path.join(here, ""))


def _encoded(text: str) -> str:
    """With ``%XX`` for each byte that would not come back from a table, as in an address on the web."""
    text = _FRAGILE.sub(lambda found: quote(found[0]), text)
    is_composed = unicodedata.is_normalized("NFC", text)
    if is_composed and text.isprintable():
        return text
    return "".join(
        char if char.isprintable() and (is_composed or char.isascii()) else quote(char, errors="surrogateescape")
        for char in text
    )


def _label_in(text: str) -> Label:
    return tuple(decoded(name.strip()) for name in text.split(">")) if text else ()


def _id_of(text: str) -> int:
    return int(text or "0", 16) % 2**64


def _from_home(folder: str, home: str) -> str:
    # On Windows no relative path leads to another drive.
    if Path(folder).anchor == Path(home).anchor:
        folder = os.path.relpath(folder, home)
    return "" if folder == "." else Path(folder).as_posix()


def _in_other_folders(files: Iterable[str], new_folder: Callable[[str], str]) -> Iterator[str]:
    """Each file's name, after what ``new_folder`` makes of its folder."""
    start_of = functools.cache(lambda folder: f"{new}/" if (new := new_folder(folder)) else "")
    for file in files:
        folder, name = os.path.split(file)
        yield start_of(folder) + name
