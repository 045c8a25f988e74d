"""Pictures that a table labels."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bilt_mm.errors import InputError
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.matching import simplified
from bilt_mm.hierarchy.readers.cells import cell
from bilt_mm.hierarchy.readers.doubts import Doubt
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.messages import escaped
from bilt_mm.photos.coco import Entry, read_coco
from bilt_mm.photos.label_columns import Column, find_columns, rows_of, split_of
from bilt_mm.photos.naming import PictureIndex

MAX_ROWS = 20_000_000
_NAMED = 5
_LIKELY_MISSING = frozenset(["NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", r"\N", "-", "?"])
_OPTIONS = ("file_column", "label_columns", "split_column", "missing", "delimiter", "sheet", "encoding")

Label = tuple[str, ...]


@dataclass
class LabelTable:
    """The labelled pictures, in the order of their paths.

    Attributes:
        files: Their paths from the folder of pictures.
        labels: Each one's label, coarse to fine.
        splits: Each one's split; empty text where the table has none.
        groups: Each one's group; empty text where it has none.
        options: Those with which the table is read in the same way again, without guessing.
        tree: The tree that the file brings, if it does.
        left_out: What was left out, by kind.
        reading: How the file was read, in words.
    """

    files: list[str] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    tree: Hierarchy | None = None
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    reading: str = ""

    def describe_left_out(self) -> list[str]:
        """A line for each kind, which counts them and names the first few."""
        return [
            escaped(f"{len(names):,} {kind}: {', '.join(names[:_NAMED])}{', ...' * (len(names) > _NAMED)}")
            for kind, names in self.left_out.items()
            if names
        ]


def read_label_table(
    path: str | os.PathLike[str],
    root: Path,
    tree: Hierarchy | None = None,
    group_by: Column | None = None,
    **options: Any,
) -> LabelTable:
    """Read a table or COCO's JSON, and find its pictures under ``root``. docs/your-data.md lists the options.

    ``tree`` only helps to tell which column holds the labels.
    """
    if unknown := set(options) - set(_OPTIONS):
        raise InputError(f"A label table has no option {min(unknown)}. Its options are {', '.join(_OPTIONS)}.")
    if not root.is_dir():
        raise InputError(f"{root} is not a folder.")
    source = Source(path, options.get("encoding", "utf-8-sig"), options.get("sheet"))
    pictures, table = PictureIndex(root), LabelTable(options=dict(options))
    try:
        if source.suffix == ".json":
            table.tree, entries = read_coco(source, None if group_by is None else str(group_by))
            table.reading = f"{source.path} was read as COCO's JSON"
        else:
            entries = _entries(source, pictures, table, tree, group_by)
        _assign(source, entries, pictures, table, os.path.relpath(source.path.parent, root).replace(os.sep, "/"))
    except Doubt as doubt:
        offers = [" ".join(f"{key}={value!r}" for key, value in choice.items()) for choice in doubt.choices]
        raise InputError(f"{doubt} Give --label-options {', or '.join(offers)}.") from None
    if not table.files:
        raise source.error("\n".join([f"It labels none of the pictures in {root}.", *table.describe_left_out()]))
    return table


def _entries(
    source: Source, pictures: PictureIndex, table: LabelTable, tree: Hierarchy | None, group_by: Column | None
) -> Iterator[Entry]:
    options = table.options
    given = {key: options.get(key) for key in ("delimiter", "file_column", "label_columns", "split_column")}
    columns = find_columns(source, pictures, tree, group_by=group_by, **given)
    split = False if columns.split is None else columns.name(columns.split)
    options.update(
        file_column=columns.name(columns.file),
        label_columns=list(map(columns.name, columns.labels)),
        split_column=split,
    )
    used = (columns.file, columns.split, columns.group, *columns.labels)
    roles = {
        "pictures": [options["file_column"]],
        "labels, coarse to fine" if len(columns.labels) > 1 else "labels": options["label_columns"],
        "split": [split] * (split is not False),
        "ignored": [heading for at, heading in enumerate(columns.header) if heading and at not in used],
    }
    lines = [
        f"  {role}: {', '.join(f'column {n}' if isinstance(n, int) else n for n in names)}"
        for role, names in roles.items()
        if names
    ]
    table.reading = "\n".join(map(escaped, [f"{source.path} was read as a table of labels", *lines]))

    labels = _Labels(source, options.get("missing"), table)
    for line, row in rows_of(source, options.get("delimiter")):
        if line >= columns.first_line and row != columns.header:
            label = labels.of(tuple([cell(row, at) for at in columns.labels]), line)
            split_text, group = ("" if at is None else cell(row, at) for at in (columns.split, columns.group))
            yield cell(row, columns.file), label, split_text, group


class _Labels:
    """Makes one label of all the ways in which it is typed."""

    def __init__(self, source: Source, missing: Sequence[str] | str | None, table: LabelTable) -> None:
        self.source, self.table = source, table
        self.missing = (
            None if missing is None else set(map(str, missing if isinstance(missing, list | tuple) else [missing]))
        )
        self._known: dict[Label, Label] = {}
        self._spellings: dict[tuple[Label, str], str] = {}

    def of(self, cells: Label, line: int) -> Label:
        if cells not in self._known:
            self._known[cells] = self._tidied(cells, line)
        return self._known[cells]

    def _tidied(self, cells: Label, line: int) -> Label:
        if self.missing is None and (marks := _LIKELY_MISSING.intersection(cells)):
            raise self.source.error(
                f"{min(marks)!r} could be a name or an empty cell. Give --label-options missing={min(marks)!r} if it "
                "stands for nothing, or missing=[] if it is a name.",
                line,
            )
        # A spreadsheet writes the 3 in a column with gaps as 3.0, and puts an apostrophe before a seeming formula.
        names = [
            re.sub(r"^(\d+)\.0$|^'([=+@-].*)", r"\1\2", text) * (text not in (self.missing or ())) for text in cells
        ]
        label: Label = ()
        for name in names[0].split(" > ") if len(names) == 1 else names:
            first = self._spellings.setdefault((label, simplified(name) or name), name)
            if first != name:
                self.table.left_out["spelling(s) taken for another"].append(f"{name!r} for {first!r}")
            label += (first,)
        while label and not label[-1]:
            label = label[:-1]
        return label


def _assign(
    source: Source, entries: Iterable[Entry], pictures: PictureIndex, table: LabelTable, own_folder: str
) -> None:
    given: list[tuple[Label, str, str] | None] = [None] * len(pictures.names)
    shared: dict[Any, Any] = {}
    splits: dict[str, str | None] = {"": ""}
    conflicts, blank, left_out = set(), set(), table.left_out
    for count, (name, label, split_text, group) in enumerate(entries):
        if count == MAX_ROWS:
            raise source.error(f"The table has more than {MAX_ROWS:,} rows, which is the limit.")
        if split_text not in splits:
            splits[split_text] = split_of(split_text)
        if (split := splits[split_text]) is None:
            raise source.error(f"The split {split_text!r} of {name!r} is none of train, val and test.")
        found = pictures.find(name, (split_text, own_folder)) if name else []
        if len(found) > 1:
            first, second = (pictures.names[at] for at in found[:2])
            raise source.error(
                f"{name!r} could be {first} or {second}. Write the names with their folders and suffixes."
            )
        if not found:
            left_out["row(s) without a picture"].append(name or f"a row labelled {' > '.join(label)!r}")
        elif not label or (table.options.get("split_column", False) is not False and not split):
            blank.add(found[0])
        else:
            facts = shared.setdefault((label, split, group), (label, split, group))
            if given[found[0]] not in (None, facts):
                conflicts.add(found[0])
            given[found[0]] = facts

    names = {facts[0][-1] for facts in shared}
    joined = {name for name in names if len(parts := re.split(r"\s*[;|,+]\s*", name)) > 1 and names.issuperset(parts)}
    for at, (file, known) in enumerate(zip(pictures.names, given, strict=True)):
        if known is None:
            left_out["picture(s) with a blank label or split" if at in blank else "picture(s) without a row"].append(
                file
            )
        elif at in conflicts or known[0][-1] in joined:
            left_out["picture(s) with two labels, splits or groups"].append(file)
        else:
            table.files.append(file)
            table.labels.append(known[0])
            table.splits.append(known[1])
            table.groups.append(known[2])
