"""Names and answers as text that is safe to show."""

from collections.abc import Mapping
from typing import Any

from bilt_mm.messages import escaped, printable

__all__ = ["WITHDRAWN", "escaped", "level_steps", "trusted_confidence", "trusted_label"]

WITHDRAWN = "(withdrawn)"


def trusted_label(result: Mapping[str, Any]) -> str:
    """The name of a calibrated model's answer. The root's own name would pass for a class."""
    return result["pred_name"] if result["pred_path"] else WITHDRAWN


def trusted_confidence(result: Mapping[str, Any]) -> str:
    """The confidence in that answer. The root's is always 1, and would read as praise."""
    return f"{result['pred_confidence']:.2f}" if result["pred_path"] else ""


def level_steps(result: Mapping[str, Any]) -> list[str]:
    """Each level's name and confidence, coarse to fine; a shallow leaf comes once."""
    steps = {level["node"]: level for level in result["pred_levels"]}
    return [f"{printable(step['name'])} {step['confidence']:.2f}" for step in steps.values()]
