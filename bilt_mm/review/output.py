"""A review's table and its page."""

import hashlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from bilt_mm.datasets.loading import decoded
from bilt_mm.files import atomic_path
from bilt_mm.inference.formats import csv_line
from bilt_mm.report.page import templates
from bilt_mm.report.pictures import encoded
from bilt_mm.review.doubts import Doubts
from bilt_mm.review.subjects import Subjects

TABLE, PAGE = "ranking.csv", "index.html"
GROUP_HEADING = "group"
_SIDE = 300


def write_review(folder: Path, subjects: Subjects, doubts: Doubts, shown: int, with_groups: bool = False) -> None:
    """Write the table of all judged pictures, and the page of the first ``shown``. Earlier files are kept."""
    with atomic_path(folder / TABLE, keep_earlier=True) as path, path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in _table(subjects, doubts))
    with atomic_path(folder / PAGE, keep_earlier=True) as path:
        path.write_text(_page(subjects, doubts, shown, with_groups), encoding="utf-8", errors="replace")


def _table(subjects: Subjects, doubts: Doubts) -> Iterator[str]:
    tree, labels = subjects.tree, subjects.labels
    own_heading = ["label", "label_probability"] if labels else ["unseen"]
    yield csv_line(["rank", "file", "doubt", "suggestion", "suggestion_probability", *own_heading])
    scores, leaves, probabilities, own = (part.tolist() for part in doubts)
    for rank, at in enumerate(doubts.ranking(), start=1):
        suggestion = _text(tree.path(leaves[at][0])), probabilities[at][0]
        last = [_text(labels[at]), own[at]] if labels else ["" if math.isnan(own[at]) else own[at]]
        yield csv_line([rank, subjects.files[at], scores[at], *suggestion, *last])


def _page(subjects: Subjects, doubts: Doubts, shown: int, with_groups: bool) -> str:
    tree, ranking = subjects.tree, doubts.ranking()
    # Leaves first, so that a leaf's number is its place here.
    nodes = [tree.path(node) for node in range(tree.num_nodes) if node != tree.root]
    numbers = {path: number for number, path in enumerate(dict.fromkeys([*nodes, *subjects.labels]))}
    columns = {"split": subjects.splits, GROUP_HEADING: subjects.groups * with_groups}
    data: dict[str, Any] = dict(
        names=list(map(_text, numbers)),
        files=subjects.files,
        labels=[numbers[path] for path in subjects.labels],
        columns=[[heading, cells] for heading, cells in columns.items() if cells],
        cases=[
            dict(
                row=at,
                picture=_thumbnail(subjects.path(at)),
                own=None if doubts.own[at].isnan() else float(doubts.own[at]),
                suggestions=list(zip(doubts.leaves[at].tolist(), doubts.probabilities[at].tolist(), strict=True)),
            )
            for at in ranking[:shown]
        ],
    )
    # The browser keeps a person's decisions under this name, for these pictures with these labels.
    data["key"] = hashlib.sha256(ascii((subjects.files, subjects.ids, subjects.labels)).encode()).hexdigest()
    return templates("bilt_mm.review").get_template("page.html.jinja").render(data=data, judged=len(ranking))


def _text(path: tuple[str, ...]) -> str:
    """As a label table has it, where " > " always parts two ranks."""
    return " > ".join(name.replace(" > ", ">") for name in path)


def _thumbnail(file: str) -> str | None:
    # Saved logits need not name files that are here.
    if not os.path.isfile(file):
        return None
    try:
        picture = Image.fromarray(decoded(Path(file).read_bytes(), "color", "cv2", _SIDE)[..., ::-1])
    except (OSError, ValueError):
        return None
    picture.thumbnail((_SIDE, _SIDE))
    return encoded(picture, "jpeg")
