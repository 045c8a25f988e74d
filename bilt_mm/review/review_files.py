"""A review's table and its page."""

import hashlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from bilt_mm.files import atomic_path
from bilt_mm.photos.class_folders import BY_FOLDER
from bilt_mm.photos.decoding import decode
from bilt_mm.photos.labelling import PhotoOptions
from bilt_mm.photos.manifest import label_cell
from bilt_mm.report.page import templates
from bilt_mm.report.thumbnails import encoded
from bilt_mm.review.reviewing import Review
from bilt_mm.tables import write_csv

TABLE, PAGE, SAVED = "ranking.csv", "index.html", "labels.csv"
_SIDE = 300


def write_review(folder: Path, review: Review, shown: int) -> None:
    """Write the table of all ranked pictures, and the page of the first ``shown``. Earlier files are kept."""
    names = _names(review)
    write_csv(folder / TABLE, _table(review, names), keep_earlier=True)
    with atomic_path(folder / PAGE, keep_earlier=True) as path:
        path.write_text(_page(review, names, shown), encoding="utf-8", errors="replace")


def fit_command(options: PhotoOptions) -> list[str]:
    """The command that trains on the labels which the page saves."""
    command = ["bilt-mm", "fit", *options.photos, "--labels", SAVED]
    if options.tree and os.path.realpath(options.tree) not in map(os.path.realpath, options.labels):
        command += ["--tree", options.tree]
        if options.tree_options:
            command += ["--tree-options", *(f"{key}={value}" for key, value in options.tree_options.items())]
    if options.group_by is not None:
        command += ["--group-by", str(options.group_by) if options.group_by in BY_FOLDER else "group"]
    return [*command, "--out", "DIR"]


def _names(review: Review) -> list[str]:
    """Each picture's path from the user's folder or, if there are several of those, its whole path."""
    if len(review.roots) > 1:
        return [Path(os.path.abspath(file)).as_posix() for file in review.manifest.files]
    start = os.path.join(review.roots[0], "") if review.roots else ""
    return [file.removeprefix(start).replace(os.sep, "/") for file in review.manifest.files]


def _table(review: Review, names: list[str]) -> Iterator[list[Any]]:
    labels, is_labelled = review.manifest.labels, review.is_labelled
    own_headings = ["label", "label_probability"] if is_labelled else ["unseen"]
    yield ["rank", "file", "doubt", "suggestion", "suggestion_probability", *own_headings]
    scores, leaves, probabilities, own = (part.tolist() for part in review.priorities)
    for rank, at in enumerate(review.priorities.ranking(), start=1):
        suggestion = label_cell(review.tree.path(leaves[at][0])), probabilities[at][0]
        last = [label_cell(labels[at]), own[at]] if is_labelled else ["" if math.isnan(own[at]) else own[at]]
        yield [rank, names[at], scores[at], *suggestion, *last]


def _page(review: Review, names: list[str], shown: int) -> str:
    manifest, tree, priorities = review.manifest, review.tree, review.priorities
    labels, ranking = manifest.labels.tolist() if review.is_labelled else [], priorities.ranking()
    # Leaves first, so that a leaf's number is its place here.
    numbers = {path: number for number, path in enumerate(dict.fromkeys([*map(tree.path, range(tree.root)), *labels]))}
    columns = []
    if any(manifest.splits):
        columns.append(["split", [split or "train" for split in manifest.splits]])
    if any(manifest.groups):
        columns.append(["group", manifest.groups.tolist()])
    data: dict[str, Any] = dict(
        names=list(map(label_cell, numbers)),
        files=names,
        labels=[numbers[label] for label in labels],
        columns=columns,
        cases=[
            dict(
                row=at,
                picture=_thumbnail(manifest.files[at]),
                own=None if priorities.own[at].isnan() else float(priorities.own[at]),
                suggestions=list(
                    zip(priorities.leaves[at].tolist(), priorities.probabilities[at].tolist(), strict=True)
                ),
            )
            for at in ranking[:shown]
        ],
    )
    # The browser keeps a person's decisions under this name, for these pictures with these labels.
    ids = manifest.ids.tolist() if review.roots else []
    data["key"] = hashlib.sha256(ascii((names, ids, labels)).encode()).hexdigest()
    return templates("bilt_mm.review").get_template("page.html.jinja").render(data=data, ranked=len(ranking))


def _thumbnail(file: str) -> str | None:
    # Saved logits need not name files that are here.
    if not os.path.isfile(file):
        return None
    try:
        picture = Image.fromarray(decode(Path(file).read_bytes(), least_side=_SIDE))
    except (OSError, ValueError):
        return None
    picture.thumbnail((_SIDE, _SIDE))
    return encoded(picture, "jpeg")
