"""Holding pictures out by their own id or their group's, so that adding or removing others moves hardly any."""

import functools
from collections.abc import Iterable

import numpy as np

from bilt_mm.errors import InputError
from bilt_mm.hierarchy.matching import NO_NODE
from bilt_mm.photos.manifest import Manifest
from bilt_mm.photos.survey import content_id

REVIEW_SEED = 7
"""That of a review's lots. It must never change, or a later round would not go on from an earlier one."""
_HELD_OUT_SHARE = 0.15
# A smaller validation set serves for calibration too, since a part of it would be too few for either.
_ENOUGH_TO_SHARE, _CALIBRATION_SHARE = 500, 0.6
# Costs for a class: to have nothing held out; to keep no group for a later split; to keep none for training.
_UNTESTED, _SPENT, _UNTRAINED = 0.15, 0.2, 1e6
# For a lesser gain, a group stays where chance has put it.
_CLEAR_GAIN, _ROUNDS = 0.002, 5


def with_all_splits(manifest: Manifest, nodes: np.ndarray, is_spent: np.ndarray) -> Manifest:
    """Hold out what is missing: a test set, a validation set and, if that is large enough, a calibration set.

    Args:
        manifest: The pictures, of which those to be divided are in "train" or "val".
        nodes: Shape (N,): each one's node. Those with ``NO_NODE`` are of unseen classes, and count for no split.
        is_spent: Shape (N,): whether each has trained the model that is to be fine-tuned, and so cannot be held out.
    """
    is_grouped = any(manifest.groups)

    def known(split: str) -> np.ndarray:
        rows = manifest.rows(split)
        return rows[nodes[rows] != NO_NODE]

    def held_out(source: str, share: float, seed: int, later_splits: int) -> np.ndarray:
        pool = known(source)
        units = group_ids(manifest.groups[pool]) if is_grouped else manifest.ids[pool]
        # Only the training set must keep most of each class.
        if is_grouped:
            classes = nodes[pool] if source == "train" else np.zeros_like(pool)
            is_held = held_out_groups(units, classes, share, seed, later_splits)
        elif source == "train":
            is_held = held_out_pictures(units, nodes[pool], share, seed)
        else:
            is_held = is_held_out(units, share, seed)
        is_held &= ~np.isin(units, units[is_spent[pool]])
        return pool[:0] if is_held.all() else pool[is_held]

    if len(known("train")) < 2:
        raise InputError("There are too few photos to train on.")
    missing = [split for split in ("test", "val") if not len(known(split))]
    for seed, split in enumerate(missing):
        rows = held_out("train", _HELD_OUT_SHARE, seed, len(missing) - seed - 1)
        if not len(rows) or len(known("train")) - len(rows) < 2:
            need = "they must lie in three groups or more" if is_grouped else "a class needs three different ones"
            if is_spent.any():
                need += ", and must not have trained the model of --from"
            raise InputError(f"There are too few photos to hold out a {split} set: {need}.")
        manifest = manifest.updated(rows, splits=split)
    if not len(known("calibration")) and len(known("val")) >= _ENOUGH_TO_SHARE:
        manifest = manifest.updated(held_out("val", _CALIBRATION_SHARE, 2, 0), splits="calibration")
    return manifest


def draws(ids: np.ndarray, seed: int) -> np.ndarray:
    """A number in [0, 1) for each int64 id: SplitMix64's output function, which no library release can change."""
    mixed = ids.view(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return (mixed >> np.uint64(11)) / 2.0**53


def is_held_out(ids: np.ndarray, fraction: float, seed: int, always: str = "", never: str = "") -> np.ndarray:
    """Whether each id's draw is below ``fraction``. ``always`` and ``never`` list exceptions, in hexadecimal."""
    return ((draws(ids, seed) < fraction) | np.isin(ids, _from_text(always))) & ~np.isin(ids, _from_text(never))


def held_out_pictures(ids: np.ndarray, labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """:func:`is_held_out`, with the fewest changes that leave no class without pictures on a side.

    Every class keeps half of its pictures. One whose share comes to half a picture or more holds one out, and so
    does the largest class if no other does.
    """
    ids, first, inverse = np.unique(ids, return_index=True, return_inverse=True)
    labels, chance = labels[first], draws(ids, seed)
    held, order = chance < fraction, np.lexsort([chance, labels])
    classes = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    for members in classes:
        held[members[0]] |= len(members) * fraction >= 0.5
        held[members[len(members) // 2 :]] = False
    if not held.any() and len(largest := max(classes, key=len)) > 1:
        held[largest[0]] = True
    return held[inverse]


def group_ids(groups: Iterable[object]) -> np.ndarray:
    """An id for each name."""
    id_of = functools.cache(lambda name: content_id(f"group {name}".encode(errors="backslashreplace")))
    return np.array(list(map(id_of, groups)), np.int64)


def held_out_groups(
    ids: np.ndarray, labels: np.ndarray, fraction: float, seed: int, later_splits: int = 0
) -> np.ndarray:
    """Whether each picture is held out, by its group's id: of each class as near to ``fraction`` as its groups allow.

    From where chance puts them, groups change sides one by one while that clearly lowers the sum over the classes of
    (share held out − fraction)². A class is never held out whole, and if it can, it keeps a group for each of
    ``later_splits``.
    """
    groups, group_of = np.unique(ids, return_inverse=True)
    classes, class_of = np.unique(labels, return_inverse=True)
    pairs, sizes = np.unique(group_of * len(classes) + class_of, return_counts=True)
    owners, members = np.divmod(pairs, len(classes))
    starts, shares = np.searchsorted(owners, np.arange(len(groups) + 1)), sizes / np.bincount(class_of)[members]
    held, totals = draws(groups, seed) < fraction, np.bincount(members)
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
    return held[group_of]


def _from_text(text: str) -> np.ndarray:
    try:
        return np.array([int(word, 16) for word in text.split()], np.uint64).view(np.int64)
    except (ValueError, OverflowError, AttributeError):
        raise InputError(f"{text!r:.60} is no list of ids in hexadecimal.") from None
