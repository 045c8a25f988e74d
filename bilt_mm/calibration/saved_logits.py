"""Reading the outputs of anyone's model from a file."""

import os
import re
import warnings
import zipfile
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bilt_mm.calibration.inputs import Columns, checked_indices, looks_like_probabilities
from bilt_mm.errors import InputError
from bilt_mm.hierarchy import Hierarchy, match_classes
from bilt_mm.hierarchy.matching import NO_NODE, candidates, split_path
from bilt_mm.hierarchy.unseen import place_classes, unseen_warning
from bilt_mm.tables import TextFile, cell

_SUFFIXES = (".npz", ".npy", ".csv", ".tsv")
_DECIMAL = re.compile(r"-?\d*\.\d+(e[-+]?\d+)?|-?\d+e-\d+", re.IGNORECASE)
_TEXT_COLUMNS = {"files": ("file", "filename", "path", "image"), "labels": ("label", "truth")}


def is_logits_file(path: str | os.PathLike[str]) -> bool:
    """Whether a command's argument names saved logits, and not a checkpoint or a picture."""
    return Path(path).suffix.lower() in _SUFFIXES


def read_names(path: str | os.PathLike[str]) -> list[str]:
    """A name on each line. Blank lines and comments are skipped."""
    lines = (line.strip() for line in TextFile(path, "utf-8-sig").lines())
    names = [line for line in lines if line and not line.startswith("# ")]
    if not names:
        raise InputError(f"{path} names no class.")
    return names


@dataclass
class SavedLogits:
    """One model's outputs for some pictures. docs/any-model.md describes the files.

    Attributes:
        path: The file.
        logits: Shape (N, columns). Probabilities have been turned into their logarithms.
        classes: The name of each column, if known.
        labels: Each row's true column or class name, if known.
        start: Each row's decided column, where that is not the argmax.
        files: What each row is called.
    """

    path: str
    logits: Tensor
    classes: list[str] | None
    labels: Any
    start: Any
    files: list[str]

    @classmethod
    def read(cls, path: str | os.PathLike[str], part: str, classes: str | None = None) -> "SavedLogits":
        """``part`` is "calib" or "test", for a file that holds both. ``classes`` is a file of the columns' names."""
        arrays = _table(path) if Path(path).suffix.lower() in (".csv", ".tsv") else _arrays(path)
        prefix = f"{part}_" * (f"{part}_logits" in arrays)
        values = arrays.get(f"{prefix}logits")
        if values is None or values.ndim != 2 or values.dtype.kind not in "fiu" or not values.size:
            raise InputError(
                f"{path} needs an array called logits, of shape (pictures, classes). It has {list(arrays)}."
            )
        names = _as_text(arrays["classes"]).tolist() if "classes" in arrays else None
        if classes and names not in (None, read_names(classes)):
            raise InputError(f"{path} names its classes, and {classes} names others. Leave out --classes.")
        logits = torch.from_numpy(values.astype(np.float32))
        labels, start, files = (arrays.get(prefix + name) for name in ("labels", "start", "files"))
        for name, column in dict(labels=labels, start=start, files=files).items():
            if column is not None and column.shape != (len(logits),):
                raise InputError(f"{path} has {len(logits):,} rows of logits, but {name} of shape {column.shape}.")
        return cls(
            os.fspath(path),
            logits.log() if looks_like_probabilities(logits) else logits,
            read_names(classes) if classes else names,
            _as_text(labels) if labels is not None and labels.dtype.kind == "S" else labels,
            start,
            [f"row {row + 1}" for row in range(len(logits))] if files is None else _as_text(files).tolist(),
        )

    def tree_of(self, taxonomy: Hierarchy) -> Hierarchy:
        """The part of a taxonomy that the columns stand for."""
        leaves = Columns(taxonomy, self.classes).leaves
        return taxonomy if leaves is None else taxonomy.select(leaves.sort().values.tolist())

    def decided(self, tree: Hierarchy) -> tuple[Tensor, Tensor]:
        """The logits (N, K) in the tree's order, and the leaf that each row decides on."""
        columns = Columns(tree, self.classes)
        if self.classes is None and self.logits.shape[1] != tree.num_classes:
            raise InputError(
                f"{self.path} has {self.logits.shape[1]} columns, and the tree {tree.num_classes} classes. Name the "
                "columns, in an array called classes or with --classes FILE."
            )
        return columns.checked(self.logits, self.start)

    def truths(self, tree: Hierarchy, taxonomy: Hierarchy, with_unseen: bool) -> tuple[Tensor, list[str | None]]:
        """Each row's node, and its class if the tree lacks that."""
        if self.labels is None:
            raise InputError(f"{self.path} has no labels.")
        if self.labels.dtype.kind != "U":
            nodes = Columns(tree, self.classes).nodes("labels", self.labels, len(self.logits))
            return checked_indices("labels", nodes, len(nodes), tree.num_classes), [None] * len(nodes)
        keys, rows = np.unique(self.labels, return_inverse=True)
        keys = keys.tolist()
        if "" in keys:
            raise InputError(f"{self.path}: {self.files[int(np.argmax(self.labels == ''))]} has no label.")
        # A column's name means its leaf, even where a group has that name too.
        leaves = Columns(taxonomy, self.classes).leaves
        own = {} if leaves is None else dict(zip(self.classes or (), leaves.tolist(), strict=True))
        found = [
            [own[key]] if key in own else nodes for key, nodes in zip(keys, candidates(taxonomy, keys), strict=True)
        ]
        match_classes(
            taxonomy, [key for key, nodes in zip(keys, found, strict=True) if len(nodes) != 1], None, with_unseen
        )
        for key, matches in zip(keys, found, strict=True) if with_unseen else ():
            if matches and key not in own and taxonomy.names[matches[0]] != key:
                _require_known_groups(taxonomy, key)
        placed = place_classes(tree, keys, [nodes[0] if nodes else NO_NODE for nodes in found], taxonomy)
        if (lacking := next((name for _, name in placed if name), None)) and not with_unseen:
            raise InputError(
                f"The model has no column for {lacking!r}. To take it for an unseen class, calibrate with --unseen."
            )
        if names := [name for _, name in placed if name]:
            warnings.warn(unseen_warning(names), stacklevel=2)
        nodes = checked_indices("labels", np.array([node for node, _ in placed])[rows], len(rows), tree.num_nodes)
        return nodes, [placed[row][1] for row in rows]


def _as_text(values: np.ndarray) -> np.ndarray:
    return np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values.astype(str)


def _require_known_groups(taxonomy: Hierarchy, key: str) -> None:
    """``machine > crane`` could be the tree's crane, or an unseen class."""
    groups = split_path(key)[:-1]
    if not all(candidates(taxonomy, groups)):
        raise InputError(f"The label {key!r} names a class of the tree, but under a group that the tree lacks.")


def _arrays(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    try:
        loaded = np.load(path, allow_pickle=False)
        return {"logits": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects, which are not loaded. Save names as arrays of text: "
            "np.array(names, dtype=str)."
        ) from error


def _table(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    source = TextFile(path, "utf-8-sig")
    rows = source.rows(skip_comments=True)
    _, header = next(rows, (0, ()))
    first = list(islice(rows, 1))
    # A class may be called "file".
    text = {
        name: at
        for at, heading in enumerate(header)
        for name, known in _TEXT_COLUMNS.items()
        if heading.lower() in known and not any(_DECIMAL.fullmatch(cell(row, at)) for _, row in first)
    }
    # pandas writes its row numbers under an empty heading.
    numeric = [at for at, heading in enumerate(header) if heading and at not in text.values()]
    logits, cells = [], []
    for line, row in chain(first, rows):
        try:
            logits.append(np.array([cell(row, at) for at in numeric], dtype=np.float32))
        except ValueError as error:
            raise source.error(
                f"Each column but file and label must hold a class's logits, with a decimal point ({error}).", line
            ) from None
        cells.append([cell(row, at) for at in text.values()])
    if not logits:
        raise InputError(f"{path} has no row of logits.")
    named = dict(zip(text, np.array(cells, dtype=str).T, strict=False))
    return {"logits": np.array(logits), "classes": np.array([header[at] for at in numeric]), **named}
