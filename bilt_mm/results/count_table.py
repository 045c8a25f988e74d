"""The table of counts, in all and for each site or month, and what to say about it."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bilt_mm.errors import InputError
from bilt_mm.functional.counts import LEVEL, Counts, checks_to_halve
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.messages import counted, shell_words
from bilt_mm.photos.manifest import label_cell
from bilt_mm.results.answers_table import Scenes
from bilt_mm.results.counting import UNCHECKED, Checks, with_checks, without_checks

OTHER, ALL = "other species", "(all)"
FIRST_SAMPLE = 200
_MOST_PARTS = 1000


def count_rows(scenes: Scenes, checks: Checks | None, by: Sequence[str]) -> Iterator[list[Any]]:
    """The headings; a row for each node, depth first, and for other species; and the same for each part."""
    tree = checks.tree if checks else scenes.tree
    yield ["label", "estimate", "low", "high", "rank", *by, "scenes", "checked"]
    parts: dict[tuple[str, ...], list[int]] = {}
    for row, key in enumerate(zip(*(_values(scenes, heading) for heading in by), strict=True)):
        parts.setdefault(key, []).append(row)
    if len(parts) > _MOST_PARTS:
        raise InputError(f"--by makes {len(parts):,} parts, and the limit is {_MOST_PARTS:,}.")
    for key, rows in [((ALL,) * len(by), range(len(scenes.leaves))), *sorted(parts.items())]:
        own = np.array(rows)
        counts = with_checks(scenes, checks, own) if checks else without_checks(scenes, own)
        checked = int((checks.truths[own] != UNCHECKED).sum()) if checks else 0
        yield from ([*row, *key, len(own), checked] for row in _rows(tree, counts))


def explanation(scenes: Scenes, checks: Checks | None, answers: str) -> str:
    """What was counted, what the intervals rest on, and what would narrow them."""
    size, pictures = len(scenes.leaves), sum(map(len, scenes.files))
    units = f"The counts are of {counted(size, 'scene')}" + (
        f", which have {pictures:,} pictures." if pictures > size else ", of one picture each."
    )
    done = int((checks.truths != UNCHECKED).sum()) if checks else 0
    wanted = done + checks_to_halve(done, size) if checks else min(size, FIRST_SAMPLE)
    command = shell_words(["bilt-mm", "review", answers, "--sample", str(wanted), "--out", "check"])
    if done == size:
        return f"{units} A person has checked them all."
    if checks:
        return (
            f"{units} A person has checked {done:,} of them at random, so {LEVEL:.0%} of the intervals hold the true "
            f"count, however good the model is here.\nAbout {wanted - done:,} more checks would halve "
            f"them. For those, run: {command}"
        )
    drift = (
        "" if scenes.record.get("is_assured", True) else " For these pictures, predict could not assure its own target."
    )
    return (
        f"{units} Nobody has checked any, so these {LEVEL:.0%} intervals assume that each class looks as it did in the "
        f"photos that calibrated the model, that the scenes are independent, and that few of them show a species "
        f"that the model lacks. At a new site that is often untrue.{drift}\n"
        f"For counts that can be published, run: {command}"
    )


def _values(scenes: Scenes, heading: str) -> list[str]:
    """A column that the user has added prevails over the folder and the EXIF time."""
    values = scenes.facts[heading]
    if not any(values) and heading in ("site", "folder"):
        values = [os.path.dirname(own[0]).replace(os.sep, "/") or "." for own in scenes.files]
    elif not any(values) and heading == "month":
        values = [time[:7] if time[4:5] == "-" else "" for time in scenes.facts["time"]]
    if not any(values):
        cause = (
            "no answer has a time such as 2024-05-30T04:57:37"
            if heading == "month"
            else "the answers have no such column"
        )
        raise InputError(f"--by takes site, month or a column of the answers. For {heading!r}, {cause}.")
    return [value or "(unknown)" for value in values]


def _rows(tree: Hierarchy, counts: Counts) -> Iterator[list[Any]]:
    depths, labels = tree.node_depths.tolist(), tree.level_labels.tolist()
    for node in [*sorted(range(tree.root), key=lambda node: labels[node][: depths[node]]), tree.root]:
        low, high = int(counts.low[node]), int(counts.high[node])
        figures = min(high, max(low, round(float(counts.estimate[node]), 1))), low, high
        yield [label_cell(tree.path(node)) or OTHER, *figures, ["", *tree.level_names][depths[node]]]
