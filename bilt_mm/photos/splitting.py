"""Holding pictures out by their own id, so that adding or removing others moves none."""

import functools
from collections.abc import Iterable

import numpy as np

from bilt_mm.errors import InputError
from bilt_mm.photos.survey import content_id

# Costs for a class: to have nothing held out; to keep no group for a later split; to keep none for training.
_UNTESTED, _SPENT, _UNTRAINED = 0.15, 0.2, 1e6
# A lesser gain is not worth an id in the config.
_CLEAR_GAIN, _ROUNDS = 0.002, 5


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
    return _pinned(ids, held, chance < fraction)


def group_ids(groups: Iterable[object]) -> np.ndarray:
    """An id for each name."""
    id_of = functools.cache(lambda name: content_id(f"group {name}".encode(errors="backslashreplace")))
    return np.array(list(map(id_of, groups)), np.int64)


def group_exceptions(
    ids: np.ndarray, labels: np.ndarray, fraction: float, seed: int, later_splits: int = 0
) -> dict[str, str]:
    """``always`` and ``never`` with which each class is held out as near to ``fraction`` as its groups allow.

    From where chance puts them, groups change sides one by one while that clearly lowers the sum over the classes of
    (share held out − fraction)². A class is never held out whole, and if it can, it keeps a group for each of
    ``later_splits``.
    """
    groups, group_of = np.unique(ids, return_inverse=True)
    classes, class_of = np.unique(labels, return_inverse=True)
    pairs, sizes = np.unique(group_of * len(classes) + class_of, return_counts=True)
    owners, members = np.divmod(pairs, len(classes))
    starts, shares = np.searchsorted(owners, np.arange(len(groups) + 1)), sizes / np.bincount(class_of)[members]
    by_chance = draws(groups, seed) < fraction
    held, totals = by_chance.copy(), np.bincount(members)
    out = np.bincount(members, shares * held[owners], len(classes))
    kept = totals - np.bincount(members, held[owners], len(classes))

    def cost(share: np.ndarray, left: np.ndarray, total: np.ndarray) -> float:
        untested, spent = left == total, (left <= later_splits) & (left < total)
        return float(((share - fraction) ** 2 + _UNTESTED * untested + _SPENT * spent + _UNTRAINED * (left == 0)).sum())

    def gain(group: int, move: bool = False) -> float:
        rows, sign = slice(starts[group], starts[group + 1]), -1 if held[group] else 1
        own = members[rows]
        after = out[own] + sign * shares[rows], kept[own] - sign
        saved = cost(out[own], kept[own], totals[own]) - cost(*after, totals[own])
        if move:
            (out[own], kept[own]), held[group] = after, not held[group]
        return saved

    for _ in range(_ROUNDS):
        gains = np.array([gain(group) for group in range(len(groups))])
        for group in np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > _CLEAR_GAIN)]:
            if gain(group) > _CLEAR_GAIN:
                gain(group, move=True)
        if gains.max() <= _CLEAR_GAIN:
            break
    if not held.any() and gain(best := max(range(len(groups)), key=gain)) > -_UNTRAINED / 2:
        held[best] = True
    return _pinned(groups, held, by_chance)


def without(ids: np.ndarray, spent: np.ndarray, fraction: float, seed: int, pinned: dict[str, str]) -> dict[str, str]:
    """The exceptions that hold out what ``pinned`` does, but for the ids in ``spent``."""
    ids = np.unique(ids)
    held = is_held_out(ids, fraction, seed, **pinned) & ~np.isin(ids, spent)
    return _pinned(ids, held, draws(ids, seed) < fraction)


def _pinned(ids: np.ndarray, held: np.ndarray, by_chance: np.ndarray) -> dict[str, str]:
    moved = {"always": held & ~by_chance, "never": ~held & by_chance}
    return {name: as_text(ids[rows]) for name, rows in moved.items() if rows.any()}


def as_text(ids: Iterable[int]) -> str:
    """Ids in hexadecimal. One string, since MMEngine takes seconds to format a long list in a config."""
    return " ".join(f"{int(one) % 2**64:016x}" for one in ids)


def _from_text(text: str) -> np.ndarray:
    try:
        return np.array([int(word, 16) for word in text.split()], np.uint64).view(np.int64)
    except (ValueError, OverflowError, AttributeError):
        raise InputError(f"{text!r:.60} is no list of ids, as `bilt-mm init` writes them.") from None
