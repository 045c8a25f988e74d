"""A study's results, and their means over the seeds."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from scipy import stats

HEADLINES = {"accuracy": "top-1 (%)", "mistake_severity": "severity"}


@dataclass
class Result:
    """What one variant gave with one seed.

    Attributes:
        label: The variant's.
        name: Its config's.
        options: Its values for the keys that vary.
        seed: The seed.
        training: An id that results share if they come from the same training.
        epoch: The epoch that validation picked.
        figures: LCAMetric's figures for that epoch.
        history: Its validation figures for each epoch.
        seconds: The time that the training took since it was last interrupted.
    """

    label: str
    name: str
    options: dict[str, Any]
    seed: int
    training: str
    epoch: int
    figures: dict[str, float]
    history: dict[str, dict[str, float]]
    seconds: int


class Estimate(NamedTuple):
    """A mean, and the half-width of its 95% interval: NaN for a single value."""

    mean: float
    margin: float


def estimate(values: Sequence[float]) -> Estimate:
    """mean ± t(0.975, n − 1)·s/√n."""
    count = len(values)
    margin = stats.t.ppf(0.975, count - 1) * statistics.stdev(values) / math.sqrt(count) if count > 1 else math.nan
    return Estimate(statistics.fmean(values), float(margin))


def by_variant(results: Iterable[Result]) -> dict[str, list[Result]]:
    """The results under each label, in order of first appearance."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.label, []).append(result)
    return groups


def figure_names(results: Iterable[Result], prefix: str = "") -> list[str]:
    """The figures that any result has and that start with ``prefix``."""
    return [name for name in dict.fromkeys(k for result in results for k in result.figures) if name.startswith(prefix)]
