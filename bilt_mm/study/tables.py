"""The paper's table, and the figures of every run."""

import math
import re
from collections.abc import Sequence
from typing import Any

from bilt_mm.inference.formats import csv_line
from bilt_mm.inference.text import escaped
from bilt_mm.study.results import HEADLINES, Estimate, Result, by_variant, estimate, figure_names


def markdown_table(results: Sequence[Result]) -> str:
    """A row for each variant: means over its seeds, with their 95% intervals."""
    names, rows = _summary(results)
    lines = [["method", "seeds", *(HEADLINES.get(name, name.removeprefix("hier_")) for name in names)]]
    lines.append(["---", *["--:"] * (len(names) + 1)])
    for label, seeds, estimates in rows:
        # An underscore within a word is no markup.
        text = re.sub(r"[\\`*|<>\[\]&$~]|\b_|_\b", r"\\\g<0>", escaped(label))
        lines.append([text, str(seeds), *map(_cell, names, estimates)])
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def csv_table(results: Sequence[Result]) -> str:
    """The same table, with a column for each mean and one for each half-width."""
    names, rows = _summary(results)
    lines: list[list[Any]] = [["method", "seeds", *(f"{name}{part}" for name in names for part in ("", "_ci95"))]]
    for label, seeds, estimates in rows:
        lines.append([label, seeds, *("" if math.isnan(x) else x for pair in estimates for x in pair)])
    return "".join(csv_line(cells) + "\n" for cells in lines)


def csv_runs(results: Sequence[Result]) -> str:
    """A row for each run, with all of LCAMetric's figures."""
    names = figure_names(results)
    rows = ([r.label, r.seed, r.epoch, *(r.figures.get(name, "") for name in names)] for r in results)
    lines: list[list[Any]] = [["method", "seed", "epoch", *names], *rows]
    return "".join(csv_line(cells) + "\n" for cells in lines)


def _summary(results: Sequence[Result]) -> tuple[list[str], list[tuple[str, int, list[Estimate]]]]:
    names = [*HEADLINES, *figure_names(results, "hier_dist@")]
    return names, [
        (label, len(runs), [_estimate(runs, name) for name in names]) for label, runs in by_variant(results).items()
    ]


def _estimate(runs: Sequence[Result], name: str) -> Estimate:
    return estimate([run.figures[name] for run in runs]) if name in runs[0].figures else Estimate(math.nan, math.nan)


def _cell(name: str, value: Estimate) -> str:
    digits = 2 if name == "accuracy" else 3
    return " ± ".join(f"{number:.{digits}f}" for number in value if not math.isnan(number))
