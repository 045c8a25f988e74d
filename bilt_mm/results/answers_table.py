"""Reading the table that ``predict`` wrote, as scenes; and the record of its model that lies beside it."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bilt_mm.calibration import PostProcessor
from bilt_mm.errors import InputError
from bilt_mm.files import atomic_path
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.messages import escaped, tell
from bilt_mm.photos.manifest import Label
from bilt_mm.stored_state import upgraded, versioned
from bilt_mm.tables import Row, TextFile, cell

_FORMAT = "bilt_mm answers"
_NEEDED = ("file", "best_leaf", "trusted_label", "trusted_confidence", "threshold")
_ROWS_AT_ONCE = 4096


def record_beside(table: str | os.PathLike[str]) -> Path:
    """Where the record of a table's model is. A file there that is no such record is an error."""
    path = Path(table).with_name(f"{Path(table).stem}.model.json")
    if os.path.lexists(path) and not (
        path.is_file() and path.read_bytes().startswith(f'{{"format": "{_FORMAT}"'.encode())
    ):
        raise InputError(f"{path} is no record of bilt_mm's, and is left as it is. Choose another name for {table}.")
    return path


def calibration_mistakes(tree: Hierarchy, post: PostProcessor | None) -> list[list[Any]]:
    """Rows of a truth, a best leaf, whether that was trusted, and what the calibration's samples with those weigh."""
    mistakes: Counter[tuple[int, int, bool]] = Counter()
    if post and (seen := post.seen):
        for rows in seen.known_rows(tree.num_classes).split(_ROWS_AT_ONCE):
            answers = post.answers_to(seen.outputs(tree, rows))
            columns = seen.labels[rows], answers.path_nodes[:, 0], answers.node < tree.num_classes, seen.weights[rows]
            for truth, leaf, is_named, weight in zip(*(own.tolist() for own in columns), strict=True):
                if post.shift is None or post.shift[truth] > -torch.inf:
                    mistakes[truth, leaf, is_named] += weight
    return [[*key, round(weight, 3)] for key, weight in sorted(mistakes.items())]


def write_record(table: Path, tree: Hierarchy, post: PostProcessor | None, is_assured: bool) -> None:
    """What ``count`` needs beside the answers."""
    content = dict(
        tree=tree.to_dict(),
        calibration=calibration_mistakes(tree, post),
        is_assured=is_assured,
        run_in=os.path.relpath(".", table.parent) if table.absolute().anchor == Path.cwd().anchor else os.getcwd(),
    )
    with atomic_path(record_beside(table)) as path:
        path.write_text(json.dumps({"format": _FORMAT, **versioned("answers record", **content)}) + "\n")


def is_answers_table(path: str) -> bool:
    """Whether a file is such a table."""
    if not (os.path.isfile(path) and Path(path).suffix.lower() in (".csv", ".tsv", ".xlsx")):
        return False
    return any(
        "best_leaf" in line and "trusted_label" in line
        for _, line in zip(range(5), TextFile(path).lines(), strict=False)
    )


@dataclass
class Scenes:
    """The answers for U scenes, each by its first picture of an animal, in a tree of H levels.

    Attributes:
        tree: The model's, or without its record that of the best leaves.
        files: Each scene's pictures.
        leaves: Shape (U,): the best leaves.
        confidences: Shape (U, H): in their groups, coarse to fine.
        is_named: Shape (U,): whether the trusted answer is that leaf.
        facts: For each scene, its group, its time, and its cells in any columns that were asked for.
        record: That of the model; empty if it is not there.
    """

    tree: Hierarchy
    files: list[list[str]]
    leaves: np.ndarray
    confidences: np.ndarray
    is_named: np.ndarray
    facts: dict[str, list[str]]
    record: dict[str, Any]

    @classmethod
    def read(cls, path: str, columns: Sequence[str] = ()) -> "Scenes":
        """Those of ``columns`` that the table lacks are empty."""
        table = TextFile(path)
        rows = table.rows()
        header = next((row for _, row in rows if len(row) > 1), ())
        at = {heading.lower(): number for number, heading in enumerate(header)}
        if lacking := [heading for heading in _NEEDED if heading not in at]:
            raise table.error(f"It has no column {lacking[0]!r}. Give the table that `bilt-mm predict --out` wrote.")
        levels = [
            own for own in header[at["trusted_confidence"] + 1 : at["threshold"]] if own.lower().endswith("_label")
        ]
        facts: dict[str, list[str]] = {heading: [] for heading in ("group", "time", *columns)}
        files: dict[str, list[str]] = {}
        lineages, confidences, is_named = [], [], []

        def text(row: Row, heading: str, line: int) -> str:
            found = table.value(row, at.get(heading.lower(), len(row)), line)
            return found[1:] if found[:1] == "'" and found[1:].lstrip()[:1] in tuple("=+-@＝＋－＠") else found

        for line, row in rows:
            if row == header or not cell(row, at["best_leaf"]):
                continue
            frames = files.setdefault(text(row, "group", line) or text(row, "file", line), [])
            frames.append(text(row, "file", line))
            if len(frames) > 1:
                continue
            lineages.append(tuple(text(row, heading, line) for heading in levels))
            confidences.append([_share(table, text(row, f"{own[:-6]}_confidence", line), line) for own in levels])
            if text(row, "best_leaf", line) != lineages[-1][-1]:
                raise table.error(
                    "Its best_leaf has been edited. Give a person's labels as --checked FILE instead.", line
                )
            is_named.append(text(row, "trusted_label", line) == lineages[-1][-1])
            for heading, values in facts.items():
                values.append(text(row, heading, line))
        if not files:
            raise table.error("It has no picture with an answer.")
        facts["group"] = list(files)

        record = _record_of(table.path)
        tree, leaves = _tree_of(record, lineages, [own[:-6] for own in levels])
        record = record if record and tree == Hierarchy.from_dict(record["tree"]) else {}
        first = next(iter(files.values()))[0]
        homes = ("", os.path.normpath(table.path.parent / record.get("run_in", ".")))
        home = next((own for own in homes if os.path.exists(os.path.join(own, first))), "")
        found = [[os.path.join(home, file) for file in dict.fromkeys(own)] for own in files.values()]
        return cls(tree, found, leaves, np.array(confidences), np.array(is_named), facts, record)


def _share(table: TextFile, text: str, line: int) -> float:
    try:
        if 0 <= (share := float(text.replace(",", "."))) <= 1.001:
            return min(1, share)
    except ValueError:
        pass
    raise table.error(f"The confidence {text!r} is no number from 0 to 1.", line)


def _record_of(table: Path) -> dict[str, Any]:
    if not (path := record_beside(table)).exists():
        return {}
    try:
        return upgraded("answers record", json.loads(path.read_bytes()))
    except json.JSONDecodeError:
        raise InputError(f"{path} is damaged. Delete it, or run `bilt-mm predict` again.") from None


def _tree_of(record: dict[str, Any], lineages: Sequence[Label], levels: Sequence[str]) -> tuple[Hierarchy, np.ndarray]:
    """The tree, and the leaf of each lineage, in which a shallow class repeats its name."""

    def leaves_in(tree: Hierarchy) -> dict[Label, int]:
        padded = tree.ancestors[: tree.num_classes, 1:].tolist()
        return {tuple(escaped(tree.names[node]).strip() for node in nodes): leaf for leaf, nodes in enumerate(padded)}

    def unpadded(lineage: Label) -> Label:
        return unpadded(lineage[:-1]) if lineage[-2:-1] == lineage[-1:] and lineage[:-1] not in groups else lineage

    distinct = set(lineages)
    if record and distinct <= (leaves := leaves_in(tree := Hierarchy.from_dict(record["tree"]))).keys():
        return tree, np.array([leaves[own] for own in lineages])
    tell("The record of these answers' model is not beside them, so only the classes that occur in them are known.")
    groups = {
        start for start, size in Counter(own[:end] for own in distinct for end in range(len(own))).items() if size > 1
    }
    numbers = {own: leaf for leaf, own in enumerate(sorted(distinct))}
    return Hierarchy.from_paths(map(unpadded, numbers), level_names=levels), np.array(
        [numbers[own] for own in lineages]
    )
