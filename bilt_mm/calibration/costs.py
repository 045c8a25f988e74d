"""What a goal costs in specificity."""

import copy
import warnings
from typing import Any

import torch

from bilt_mm.calibration.base import CHUNK_NUMBERS, PostProcessor

_USUAL_TARGETS = (0.90, 0.95, 0.99)


def cost_table(fitted: PostProcessor) -> str:
    """The shares of the calibration images whose answer is a class, a group or none: for its goal, and the usual."""
    tree, seen, trial = fitted.hierarchy, fitted.seen, copy.copy(fitted)
    assert seen is not None
    usual: list[dict[str, Any]] = [
        {**fitted.goal, "confidence": None, "target_accuracy": target} for target in _USUAL_TARGETS
    ]
    goals: list[dict[str, Any]] = [fitted.goal]
    goals += [goal for goal in usual if goal["target_accuracy"] != fitted.goal.get("target_accuracy")]
    known = (seen.outside < 0).nonzero()[:, 0]
    lines = [
        f"Of the {len(known):,} calibration images{' of known classes' * bool(fitted.unseen)}, the answer is",
        f"  {'when asked for':<24}a class  a group  withdrawn",
    ]
    for goal in sorted(goals, key=lambda goal: goal.get("target_accuracy") or 0):
        with warnings.catch_warnings():
            # The row itself shows that a goal is out of reach.
            warnings.simplefilter("ignore")
            trial.set_goal(**goal)
        chunks = known.split(max(1, CHUNK_NUMBERS // tree.num_classes))
        nodes = torch.cat([trial.answer(seen.logits(tree.num_classes, rows), seen.start[rows]).node for rows in chunks])
        is_class = nodes < tree.num_classes
        is_withdrawn = ~is_class & (tree.leaf_counts[nodes] == tree.num_classes)
        shares = [float(flags.double().mean()) for flags in (is_class, ~is_class & ~is_withdrawn, is_withdrawn)]
        target = goal.get("target_accuracy")
        name = f"{100 * target:g}% right" if target else f"confidence {goal['confidence']:g}"
        name += " (chosen)" * (goal == fitted.goal)
        lines.append(f"  {name:<24}{shares[0]:>7.0%}{shares[1]:>9.0%}{shares[2]:>11.0%}")
    return "\n".join(lines)
