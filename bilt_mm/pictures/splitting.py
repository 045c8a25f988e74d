"""Holding pictures out by their own id, so that adding or removing others moves none."""

from collections.abc import Iterable

import numpy as np

from bilt_mm.errors import InputError


def draws(ids: np.ndarray, seed: int) -> np.ndarray:
    """A number in [0, 1) for each int64 id: SplitMix64's output function, which no library release can change."""
    mixed = ids.view(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return (mixed >> np.uint64(11)) / 2.0**53


def is_held_out(ids: np.ndarray, fraction: float, seed: int, always: str = "", never: str = "") -> np.ndarray:
    """Whether each id's draw is below ``fraction``. ``always`` and ``never`` list exceptions, as :func:`as_text`."""
    return ((draws(ids, seed) < fraction) | np.isin(ids, _from_text(always))) & ~np.isin(ids, _from_text(never))


def exceptions(ids: np.ndarray, labels: np.ndarray, fraction: float, seed: int) -> dict[str, str]:
    """The fewest ``always`` and ``never`` with which chance leaves no class without pictures on a side.

    Every class keeps half of its pictures. One whose share comes to half a picture or more holds one out, and so
    does the largest class if no other does.
    """
    ids, first = np.unique(ids, return_index=True)
    labels, chance = labels[first], draws(ids, seed)
    held, order = chance < fraction, np.lexsort([chance, labels])
    classes = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    for members in classes:
        held[members[0]] |= len(members) * fraction >= 0.5
        held[members[len(members) // 2 :]] = False
    if not held.any() and len(largest := max(classes, key=len)) > 1:
        held[largest[0]] = True
    moved = {"always": held & (chance >= fraction), "never": ~held & (chance < fraction)}
    return {name: as_text(ids[rows]) for name, rows in moved.items() if rows.any()}


def as_text(ids: Iterable[int]) -> str:
    """Ids in hexadecimal. One string, since MMEngine takes seconds to format a long list in a config."""
    return " ".join(f"{int(one) % 2**64:016x}" for one in ids)


def _from_text(text: str) -> np.ndarray:
    try:
        return np.array([int(word, 16) for word in text.split()], np.uint64).view(np.int64)
    except (ValueError, OverflowError, AttributeError):
        raise InputError(f"{text!r:.60} is no list of ids, as `bilt-mm init` writes them.") from None
