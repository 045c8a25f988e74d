"""What a study compares."""

import copy
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from mmengine.config import Config

from bilt_mm.errors import InputError

MAX_VARIANTS = 10_000
Values = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Variant:
    """One row of the table.

    Attributes:
        name: That of its config.
        options: The values that it gives to the keys that vary.
        cfg: The config, with those values.
    """

    name: str
    options: Mapping[str, Any]
    cfg: Config

    @property
    def label(self) -> str:
        """Its name and options, each by the last part of its key unless that is ambiguous."""
        ends = Counter(short_key(key) for key in self.options)
        shown = (
            f"{short_key(key) if ends[short_key(key)] == 1 else key}={value}" for key, value in self.options.items()
        )
        return " ".join([self.name, *shown])


def short_key(key: str) -> str:
    """``alpha`` for ``model.head.loss.alpha``."""
    return key.rpartition(".")[2]


def plan_variants(
    configs: Mapping[str, Config], grid: Values, sweep: Values, vary: Sequence[str] | None = None
) -> list[Variant]:
    """Each config with every combination of ``grid``, and with the values of ``sweep`` one key at a time.

    A key applies to the configs that already set it, so that one study can hold baselines beside an ablation.

    Args:
        configs: The configs, by name.
        grid: Values for dotted keys.
        sweep: Values for dotted keys.
        vary: The names of the only configs that keys apply to.
    """
    varied = list(configs) if vary is None else [Path(name).stem for name in vary]
    if unknown := [name for name in varied if name not in configs]:
        raise InputError(f"--vary names {unknown[0]}, which is not among the configs: {', '.join(configs)}.")
    for key in [*grid, *sweep]:
        if not any(_sets(configs[name], key) for name in varied):
            raise InputError(f"No config sets {key}. Correct the key, or give it a value in the config to vary.")
        if key in grid and key in sweep:
            raise InputError(f"{key} is in both --grid and --sweep.")
    count = len(varied) * math.prod(map(len, grid.values())) * max(1, sum(map(len, sweep.values())))
    if count > MAX_VARIANTS:
        raise InputError(f"The options make {count:,} variants; the limit is {MAX_VARIANTS:,}.")

    variants = {}
    for name, cfg in configs.items():
        crossed, swept = ({k: v for k, v in part.items() if name in varied and _sets(cfg, k)} for part in (grid, sweep))
        steps = [{key: value} for key, values in swept.items() for value in values] or [{}]
        for values, step in product(product(*crossed.values()), steps):
            variant = Variant(name, dict(zip(crossed, values, strict=True)) | step, copy.deepcopy(cfg))
            variant.cfg.merge_from_dict(dict(variant.options))
            variants[name, repr(variant.options)] = variant
    return list(variants.values())


def _sets(config: Any, key: str) -> bool:
    for part in key.split("."):
        if isinstance(config, Mapping | Config) and part in config:
            config = config[part]
        elif isinstance(config, list | tuple) and part.isdigit() and int(part) < len(config):
            config = config[int(part)]
        else:
            return False
    return True
