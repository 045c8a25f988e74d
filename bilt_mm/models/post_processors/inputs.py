"""Checks of what users hand to a post-processor."""

from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bilt_mm.errors import CalibrationError
from bilt_mm.hierarchy import Hierarchy

Array = Tensor | np.ndarray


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


def _as_tensor(values: Array) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    # Torch takes neither reversed nor read-only arrays as they are.
    return torch.from_numpy(np.require(values, requirements=["C", "W"]))
