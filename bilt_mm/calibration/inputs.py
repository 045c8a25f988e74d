"""Checks of what users hand to a post-processor."""

import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bilt_mm.errors import CalibrationError
from bilt_mm.functional.columns import to_tree_order
from bilt_mm.hierarchy import ClassKey, Hierarchy, match_classes
from bilt_mm.hierarchy.labels import Labels

Array = Tensor | np.ndarray
LabelArray = Array | Sequence[int] | Sequence[ClassKey]


class Columns:
    """Which leaves a user's columns are, by name. Without ``classes`` they are the tree's leaves in order."""

    def __init__(self, tree: Hierarchy, classes: Sequence[ClassKey] | None) -> None:
        self.tree, self.width = tree, tree.num_classes if classes is None else len(classes)
        self.classes = None if classes is None else [_plain(name) for name in classes]
        self.leaves = None
        if self.classes is not None:
            nodes = match_classes(tree, self.classes, are_leaves=True)
            self.leaves = torch.tensor(Labels(self.classes, tree=tree, nodes=nodes).leaves_in(tree))

    def in_tree_order(self, logits: Array) -> Tensor:
        """(N, columns) → (N, K), with −inf for a leaf that has no column."""
        logits = _as_tensor(logits)
        if self.leaves is None:
            return logits
        if logits.ndim != 2 or logits.shape[1] != self.width:
            raise CalibrationError(
                f"classes names {self.width} columns, but the logits have shape {tuple(logits.shape)}."
            )
        return to_tree_order(
            logits if logits.is_floating_point() else logits.float(), self.leaves, self.tree.num_classes
        )

    def nodes(self, name: str, values: LabelArray, samples: int) -> Tensor:
        """Each sample's node, from its name or its column. Without ``classes``, a number is any node."""
        keys: Any = values
        if not isinstance(values, Tensor) and len(values) and isinstance(next(iter(values)), str | tuple | list):
            keys = list(map(_plain, values))
            distinct = list(dict.fromkeys(keys))
            known = dict(zip(self.classes or [], [] if self.leaves is None else self.leaves.tolist(), strict=True))
            others = [key for key in distinct if key not in known]
            known |= zip(others, match_classes(self.tree, others), strict=True)
            return checked_indices(name, np.array([known[key] for key in keys]), samples, self.tree.num_nodes)
        if self.leaves is None:
            return checked_indices(name, keys, samples, self.tree.num_nodes)
        return self.leaves[checked_indices(name, keys, samples, self.width).cpu()]


def warn_of_probabilities(logits: Array) -> None:
    """Taken for logits, probabilities make every sample look unsure."""
    rows = _as_tensor(logits)[:1000].float()
    if (
        rows.ndim == 2
        and rows.shape[1] > 1
        and len(rows)
        and (rows >= 0).all()
        and (rows.sum(dim=1) - 1).abs().max() < 0.01
    ):
        warnings.warn(
            "These logits look like probabilities: none is negative, and each row sums to 1. Pass their logarithm, or "
            "the answers will be far less specific than they could be.",
            stacklevel=3,
        )


def checked_goal(confidence: Any, target_accuracy: Any, delta: Any) -> dict[str, float]:
    """The values that are given, by name."""
    given = {"confidence": confidence, "target_accuracy": target_accuracy, "delta": delta}
    goal = {name: value for name, value in given.items() if value is not None}
    if "confidence" in goal and "target_accuracy" in goal:
        raise CalibrationError("Give confidence or target_accuracy, not both.")
    if "delta" in goal and "target_accuracy" not in goal:
        raise CalibrationError("delta is the chance of missing target_accuracy: give that too.")
    for name, value in goal.items():
        closed = name == "confidence"
        if not isinstance(value, Real) or not (0 <= float(value) <= 1 if closed else 0 < float(value) < 1):
            span = "from 0 to 1" if closed else "above 0 and below 1"
            raise CalibrationError(f"{name} must be a number {span}, not {value!r}.")
    return {name: float(value) for name, value in goal.items()}


def checked_logits(tree: Hierarchy, logits: Array, start: Array | None) -> tuple[Tensor, Tensor]:
    """Logits (N, K) and starting leaves (N,), on the logits' device."""
    logits = _as_tensor(logits)
    if logits.ndim != 2 or logits.shape[1] != tree.num_classes:
        raise CalibrationError(
            f"The logits must have shape (samples, {tree.num_classes}), a column for each of the tree's "
            f"classes, not {tuple(logits.shape)}."
        )
    # NaN, +inf and a row of -inf all show in the maximum.
    top, argmax = logits.max(dim=1)
    if not top.isfinite().all():
        row = int((~top.isfinite()).nonzero()[0])
        fault = "NaN" if top[row].isnan() else "+inf" if top[row] > 0 else "nothing but -inf"
        raise CalibrationError(f"The logits of sample {row} hold {fault}. Check the model and its input.")
    if start is None:
        return logits, argmax
    return logits, checked_indices("start", start, len(logits), tree.num_classes).to(logits.device)


def checked_indices(name: str, values: Array, samples: int, limit: int) -> Tensor:
    """One int64 below ``limit`` for each sample."""
    values = _as_tensor(values)
    if values.shape != (samples,):
        raise CalibrationError(
            f"{name} must have shape ({samples},), one for each row of logits, not {tuple(values.shape)}."
        )
    if values.is_floating_point() and (values != values.round()).any():
        raise CalibrationError(f"{name} must be whole numbers.")
    values = values.long()
    outside = values[(values < 0) | (values >= limit)]
    if len(outside):
        raise CalibrationError(f"{name} must lie in 0 to {limit - 1} on this tree, not {int(outside[0])}.")
    return values


def _plain(key: Any) -> Any:
    """NumPy's strings could not be stored, and a list could not be looked up."""
    return tuple(map(str, key)) if isinstance(key, list | tuple) else str(key)


def _as_tensor(values: Array) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    # Torch takes neither reversed nor read-only arrays as they are.
    return torch.from_numpy(np.require(values, requirements=["C", "W"]))
