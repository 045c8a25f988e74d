"""Reading the scores of anyone's model from a file. The manual describes the files."""

import json
import os
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bilt_mm.calibration.inputs import Columns, checked_indices
from bilt_mm.calibration.outputs import MAX_NUMBERS, Outputs
from bilt_mm.calibration.score_kinds import as_logits
from bilt_mm.errors import InputError
from bilt_mm.hierarchy import Hierarchy, match_classes
from bilt_mm.hierarchy.matching import NO_NODE, candidates, simplified, split_path
from bilt_mm.hierarchy.unseen import place_classes, unseen_warning
from bilt_mm.messages import listed, tell, warn
from bilt_mm.tables import Row, TextFile, cell

_SUFFIXES = (".npz", ".npy", ".csv", ".tsv", ".xlsx", ".json")
_FILE_HEADINGS = ("file", "filename", "file name", "filepath", "file path", "path", "image")
_LABEL_HEADINGS = ("label", "truth")
_SCORE_HEADINGS = ("score", "probability", "confidence", "logit")
# In a table with a row for each picture and class, the first of these that the tree knows names the class.
_CLASS_HEADINGS = ("species", "classification", "prediction", "common name", "genus", "family", "order", "class")

Names = tuple[str, ...]
"""What one class is called, in the order in which the names are tried."""


def is_scores_file(path: str | os.PathLike[str]) -> bool:
    """Whether a command's argument names saved scores, and not a checkpoint or a picture."""
    return Path(path).suffix.lower() in _SUFFIXES


@dataclass(frozen=True)
class ScoresFile:
    """A file of saved scores, and what its user says of it.

    Attributes:
        path: The file.
        classes: A file with the name of each column on a line.
        by_position: Columns without names are the tree's leaves, in its order.
        kind: "logits", "probabilities" or "percentages", where the numbers do not show it.
        labels: Tables of each picture's file and true label, for scores that come without. A later one prevails.
    """

    path: str
    classes: str | None = None
    by_position: bool = False
    kind: str | None = None
    labels: Sequence[str] = ()

    def read(self, taxonomy: Hierarchy, part: str = "test") -> "SavedScores":
        """Its content. ``part`` is "calib" or "test", for a file that holds both."""
        suffix = Path(self.path).suffix.lower()
        if suffix in (".npz", ".npy"):
            saved = _read_arrays(self, part)
        elif suffix == ".json":
            saved = _from_lists(self, _speciesnet_entries(TextFile(self.path)), taxonomy)
        else:
            saved = _read_table(self, taxonomy)
        if self.classes:
            names = [line for line in map(str.strip, TextFile(self.classes).lines()) if line and line[:2] != "# "]
            if saved.classes not in (None, names):
                raise InputError(
                    f"{self.path} names its classes, and {self.classes} names others. Leave out --classes."
                )
            saved.classes = list(names)
        if self.labels:
            saved.labels = _labels_of(saved.files, list(map(TextFile, self.labels)))
        return saved


@dataclass
class SavedScores:
    """One model's logits for some pictures, in the file's own columns.

    Attributes:
        source: The file.
        logits: Shape (N, columns).
        classes: The name or path of each column, if known.
        files: What each row is called.
        labels: Each row's true column or class name, if known.
        start: Each row's decided column, where that is not the argmax.
    """

    source: ScoresFile
    logits: Tensor
    classes: list[Any] | None
    files: list[str] = field(default_factory=list)
    labels: Any = None
    start: Any = None

    def __post_init__(self) -> None:
        self.files = self.files or [f"row {row + 1}" for row in range(len(self.logits))]

    def tree_of(self, taxonomy: Hierarchy) -> Hierarchy:
        """The part of a taxonomy that the columns stand for."""
        if self.classes is None and not self.source.by_position:
            raise InputError(
                f"{self.source.path} does not name its columns. Give --classes FILE, with a name on each line; or "
                f"--by-position, if they are the tree's classes in its order: {listed(taxonomy.classes, 3)}."
            )
        leaves = Columns(taxonomy, self.classes).leaves
        return taxonomy if leaves is None else taxonomy.select(leaves.sort().values.tolist())

    def outputs(self, tree: Hierarchy) -> Outputs:
        """The rows in the terms of a tree, without their labels."""
        if self.classes is None and self.logits.shape[1] != tree.num_classes:
            raise InputError(
                f"{self.source.path} has {self.logits.shape[1]} columns, and the tree {tree.num_classes} classes. "
                "Name the columns, in an array called classes or with --classes FILE."
            )
        logits, start = Columns(tree, self.classes).checked(self.logits, self.start)
        outputs = Outputs(tree, logits, files=self.files, unseen=[None] * len(logits))
        return outputs if self.start is None else outputs.deciding_on(start)

    def labelled_outputs(self, tree: Hierarchy, taxonomy: Hierarchy, with_unseen: bool = False) -> Outputs:
        """The same with the labels. ``with_unseen`` admits classes that the tree lacks."""
        outputs = self.outputs(tree)
        if self.labels is None:
            raise InputError(f"{self.source.path} has no labels. Give a table of file and label, as --labels FILE.")
        if self.labels.dtype.kind != "U":
            nodes = Columns(tree, self.classes).nodes("labels", self.labels, len(outputs))
            return replace(outputs, labels=checked_indices("labels", nodes, len(nodes), tree.num_classes))
        if (self.labels == "").any():
            raise InputError(f"{self.source.path}: {self.files[int(np.argmax(self.labels == ''))]} has no label.")
        keys, rows = np.unique(self.labels, return_inverse=True)
        placed = place_classes(tree, keys.tolist(), self._label_nodes(keys.tolist(), taxonomy, with_unseen), taxonomy)
        if lacking := [name for _, name in placed if name]:
            if not with_unseen:
                raise InputError(
                    f"The model has no column for {lacking[0]!r}. To take it for an unseen class, calibrate with "
                    "--unseen."
                )
            warn(unseen_warning(lacking))
        nodes = torch.tensor([node for node, _ in placed])[rows]
        return replace(outputs, labels=nodes, unseen=[placed[row][1] for row in rows])

    def _label_nodes(self, keys: list[str], taxonomy: Hierarchy, with_unseen: bool) -> list[int]:
        # A column's name means its leaf, even where a group has that name too.
        leaves = Columns(taxonomy, self.classes).leaves
        own = {} if leaves is None else dict(zip(self.classes or (), leaves.tolist(), strict=True))
        others = [key for key in keys if key not in own]
        found = dict(zip(others, candidates(taxonomy, others), strict=True))
        # This raises the error that names the near misses.
        match_classes(taxonomy, [key for key, nodes in found.items() if len(nodes) != 1], None, with_unseen)
        for key, nodes in found.items():
            is_path = bool(nodes) and taxonomy.names[nodes[0]] != key
            # "machine > crane" could be the tree's crane, or an unseen class.
            if with_unseen and is_path and not all(candidates(taxonomy, split_path(key)[:-1])):
                raise InputError(f"The label {key!r} names a class of the tree, but under a group that the tree lacks.")
            own[key] = nodes[0] if nodes else NO_NODE
        return [own[key] for key in keys]


def _logits(source: ScoresFile, values: np.ndarray, kind: str | None = None) -> Tensor:
    try:
        return as_logits(torch.from_numpy(values.astype(np.float32)), source.kind or kind, "--score-kind ")
    except InputError as error:
        raise InputError(f"{source.path}: {error}") from None


def _read_arrays(source: ScoresFile, part: str) -> SavedScores:
    try:
        loaded = np.load(source.path, allow_pickle=False)
        arrays = {"logits": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{source.path} is damaged, or holds Python objects, which are not loaded. Save names as arrays of text: "
            "np.array(names, dtype=str)."
        ) from error
    arrays = {
        name: np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
        for name, values in arrays.items()
    }
    prefix = f"{part}_" if f"{part}_logits" in arrays else ""
    values = arrays.get(f"{prefix}logits")
    if values is None or values.ndim != 2 or values.dtype.kind not in "fiu" or not values.size:
        raise InputError(
            f"{source.path} needs an array called logits, of shape (pictures, classes). It has {list(arrays)}."
        )
    columns = {name: arrays[prefix + name] for name in ("files", "labels", "start") if prefix + name in arrays}
    for name, column in columns.items():
        if column.shape != (len(values),):
            raise InputError(f"{source.path} has {len(values):,} rows of logits, but {name} of shape {column.shape}.")
    classes = arrays["classes"].astype(str).tolist() if "classes" in arrays else None
    files = columns.pop("files").astype(str).tolist() if "files" in columns else []
    return SavedScores(source, _logits(source, values), classes, files, **columns)


def _headed_rows(file: TextFile) -> tuple[Row, Iterator[tuple[int, Row]]]:
    """The first row of several cells, and the rows below it. NumPy writes ``#`` before a header."""
    rows = ((line, row) for line, row in file.rows() if not (len(row) == 1 and row[0].startswith("# ")))
    header = next((row for _, row in rows if len(row) > 1), None)
    if header is None:
        raise file.error("It needs a row of headings, and below it a row for each picture.")
    return (header[0].removeprefix("# "), *header[1:]), ((line, row) for line, row in rows if row != header)


def _headed(header: Row, wanted: Sequence[str]) -> list[int]:
    """The columns with these headings, in the order of ``wanted``."""
    return [at for name in wanted for at, heading in enumerate(header) if simplified(heading) == name]


def _number(text: str, decimal_comma: bool) -> float:
    """NaN for a blank."""
    if not text:
        return np.nan
    plain = unicodedata.normalize("NFKC", text).removesuffix("%").replace("−", "-")
    if np.isnan(value := float(plain.replace(",", ".") if decimal_comma else plain)):
        raise ValueError(f"{text!r} is no number")
    return value


def _is_number(text: str, decimal_comma: bool) -> bool:
    try:
        _number(text, decimal_comma)
    except ValueError:
        return False
    return True


def _read_table(source: ScoresFile, taxonomy: Hierarchy) -> SavedScores:
    file = TextFile(source.path)
    header, rows = _headed_rows(file)
    first = next(rows, None)
    if first is None:
        raise file.error("It has no row of scores.")
    rows, decimal_comma = chain([first], rows), file.delimiter() != ","
    is_class = [bool(heading and nodes) for heading, nodes in zip(header, candidates(taxonomy, header), strict=True)]
    if _headed(header, _SCORE_HEADINGS) and _headed(header, _CLASS_HEADINGS + _LABEL_HEADINGS) and sum(is_class) < 2:
        return _from_lists(source, _long_entries(file, header, rows, decimal_comma), taxonomy)

    # A class may be called "file".
    text = [at for at in _headed(header, _FILE_HEADINGS + _LABEL_HEADINGS) if not _is_number(cell(first[1], at), True)]
    scored = [at for at, known in enumerate(is_class) if known and at not in text]
    others = {at: list[str]() for at in range(len(header)) if at not in scored}
    values, in_percent = [], False
    for line, row in rows:
        if len(row) > len(header):
            raise file.error("The row has more cells than there are headings.", line)
        try:
            values.append(np.array([_number(cell(row, at), decimal_comma) for at in scored], np.float32))
        except ValueError as error:
            raise file.error(f"A class's column must hold its scores ({error}).", line) from None
        in_percent = in_percent or (bool(scored) and cell(row, scored[0]).endswith("%"))
        for at, cells in others.items():
            cells.append(file.value(row, at, line) if at in text else cell(row, at))
    files, labels = (
        next((others.pop(at) for at in _headed(header, wanted) if at in others), None)
        for wanted in (_FILE_HEADINGS, _LABEL_HEADINGS)
    )
    misnamed = [header[at] for at, cells in others.items() if _could_be_scores(cells, decimal_comma)]
    match_classes(taxonomy, misnamed)
    if len(scored) < 2:
        raise file.error(f"Its headings ({listed(header)}) are not the tree's classes ({listed(taxonomy.classes)}).")
    if ignored := [header[at] for at in others if header[at]]:
        tell(f"{source.path}: these columns hold no scores, and are ignored: {listed(ignored)}.")
    logits = _logits(source, _without_blanks(source, np.array(values)), "percentages" if in_percent else None)
    classes = [header[at] for at in scored]
    return SavedScores(source, logits, classes, files or [], None if labels is None else np.array(labels))


def _could_be_scores(cells: list[str], decimal_comma: bool) -> bool:
    """Text is no score, and nor are ids: whole numbers that all differ."""
    if not any(cells) or not all(_is_number(text, decimal_comma) for text in cells):
        return False
    return not (all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells))


def _without_blanks(source: ScoresFile, values: np.ndarray) -> np.ndarray:
    """A class without a score is not among the best few. Only probabilities tell what is left for it."""
    if np.isnan(values).any() and (source.kind == "logits" or (values < 0).any()):
        raise InputError(f"{source.path} lacks the logits of some classes. Save all of them, or save probabilities.")
    return np.nan_to_num(values, nan=0, posinf=np.inf, neginf=-np.inf)


def _long_entries(
    file: TextFile, header: Row, rows: Iterable[tuple[int, Row]], decimal_comma: bool
) -> Iterator[tuple[str, Names, float, str]]:
    """From a row for each picture and class, as pybioclip writes."""
    files, score = _headed(header, _FILE_HEADINGS), _headed(header, _SCORE_HEADINGS)[0]
    names, truths = _headed(header, _CLASS_HEADINGS), _headed(header, _LABEL_HEADINGS)
    if not files:
        raise file.error("A table with a row for each picture and class needs a column headed file.")
    if not names:
        names, truths = truths[:1], truths[1:]
    # A coarser rank must not stand in for a species that the tree lacks.
    names = [names[0], *_headed(header, ["common name"])]
    for line, row in rows:
        if blank := [header[at] for at in (files[0], names[0], score) if not cell(row, at)]:
            raise file.error(f"The row has no {blank[0]}.", line)
        try:
            value = _number(cell(row, score), decimal_comma)
        except ValueError as error:
            raise file.error(f"The column {header[score]!r} must hold numbers ({error}).", line) from None
        truth = file.value(row, truths[0], line) if truths else ""
        yield file.value(row, files[0], line), tuple(file.value(row, at, line) for at in names), value, truth


def _speciesnet_entries(file: TextFile) -> Iterator[tuple[str, Names, float, str]]:
    """Each class is written ``id;class;order;family;genus;species;common name``."""
    try:
        predictions = json.loads(file.text())["predictions"]
        if failed := [entry["filepath"] for entry in predictions if "classifications" not in entry]:
            warn(f"{file.path} has no scores for {listed(failed)}, so they are left out.")
        for entry in predictions:
            scored = entry.get("classifications", dict(classes=[], scores=[]))
            for text, score in zip(scored["classes"], scored["scores"], strict=True):
                key, *ranks, common = text.split(";")
                ranks = list(filter(None, ranks))
                binomial = " ".join(ranks[3:]) if len(ranks) == 5 else ""
                yield entry["filepath"], (key, binomial, " > ".join(ranks), common), float(score), ""
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise file.error(f"Scores in JSON must be as SpeciesNet writes its predictions ({error!r}).") from None


def _from_lists(
    source: ScoresFile, entries: Iterable[tuple[str, Names, float, str]], taxonomy: Hierarchy
) -> SavedScores:
    """From each picture's file, a class, its score, and any true label. Every leaf of the taxonomy gets a column."""
    rows: dict[str, int] = {}
    columns: dict[Names, int] = {}
    truths: dict[str, str] = {}
    given: dict[tuple[int, int], float] = {}
    for file, names, score, truth in entries:
        place = rows.setdefault(file, len(rows)), columns.setdefault(names, len(columns))
        if given.setdefault(place, score) != score or truths.setdefault(file, truth) != truth:
            raise InputError(f"{source.path} gives {file} two labels, or two scores for {names[0]!r}.")
    if not 0 < len(rows) * max(len(columns), taxonomy.num_classes) <= MAX_NUMBERS:
        raise InputError(f"{source.path} has {len(rows):,} pictures. Pictures × classes must be 1 to {MAX_NUMBERS:,}.")
    values = np.full((len(rows), len(columns)), np.nan, np.float32)
    values[tuple(np.array(list(given)).T)] = list(given.values())
    values, nodes = _without_blanks(source, values), _nodes_of(list(columns), taxonomy)
    labels = np.array(list(truths.values())) if any(truths.values()) else None
    if max(nodes) < taxonomy.num_classes and len(given) == values.size:
        return SavedScores(source, _logits(source, values), list(map(taxonomy.path, nodes)), list(rows), labels)
    if (values < 0).any():
        raise InputError(f"{source.path} has logits for groups of the tree. Save probabilities instead.")
    by_leaf = np.zeros((len(rows), taxonomy.num_classes), np.float32)
    for column, node in enumerate(nodes):
        # A group's probability says nothing of its members, so they share it evenly.
        leaves = taxonomy.leaves_under(node)
        by_leaf[:, leaves] += values[:, column, None] / len(leaves)
    classes = list(map(taxonomy.path, range(taxonomy.num_classes)))
    return SavedScores(source, _logits(source, by_leaf), classes, list(rows), labels)


def _nodes_of(classes: list[Names], taxonomy: Hierarchy) -> list[int]:
    texts = list({name for names in classes for name in names if name})
    known = {text: nodes[0] for text, nodes in zip(texts, candidates(taxonomy, texts), strict=True) if len(nodes) == 1}
    # This raises the error that names the near misses.
    match_classes(taxonomy, [names[-1] or names[0] for names in classes if known.keys().isdisjoint(names)])
    return [next(known[name] for name in names if name in known) for names in classes]


def _labels_in(table: TextFile) -> dict[str, str]:
    header, rows = _headed_rows(table)
    file_columns, label_columns = _headed(header, _FILE_HEADINGS), _headed(header, _LABEL_HEADINGS)
    if not (file_columns and label_columns):
        raise table.error(f"It needs columns headed file and label, and has {listed(header)}.")
    labels: dict[str, str] = {}
    for line, row in rows:
        name, label = (table.value(row, columns[0], line) for columns in (file_columns, label_columns))
        if labels.setdefault(name.replace("\\", "/"), label) != label:
            raise table.error(f"{name} has two labels.", line)
    return labels


def _labels_of(files: list[str], tables: list[TextFile]) -> np.ndarray:
    """The label of each file, from the row that names it or the end of its path."""
    labels, table = {name: label for table in tables for name, label in _labels_in(table).items()}, tables[-1]
    named: dict[str, str] = {}
    for file in files:
        parts = file.replace("\\", "/").split("/")
        name = next((end for at in range(len(parts)) if (end := "/".join(parts[at:])) in labels), "")
        if not name:
            raise table.error(f"It has no row for {file}.")
        if named.setdefault(name, file) != file:
            raise table.error(f"{name!r} could be {named[name]} or {file}. Write the names with their folders.")
    row_of = {file: name for name, file in named.items()}
    return np.array([labels[row_of[file]] for file in files])
