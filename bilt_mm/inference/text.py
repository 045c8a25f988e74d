"""Names and answers as text that is safe to show."""

from collections.abc import Mapping
from typing import Any

from bilt_mm.hierarchy.describe import printable

WITHDRAWN = "(withdrawn)"


def escaped(text: str) -> str:
    """``text`` at its full length, with control codes spelt out."""
    return text if text.isprintable() else "".join(map(printable, text))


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
