"""A fitted model in a few plain sentences: how good it is, and what would most improve it."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bilt_mm.checkpoints import Checkpoint
from bilt_mm.fit.fit_folder import stored_options
from bilt_mm.fit.stages import MODEL, REPORT
from bilt_mm.messages import counted, listed, printable, shell_words
from bilt_mm.report.collecting import DATA, PAGE

_ADVICE_GIVEN, _CLASSES_NAMED = 3, 3
_RARE_GAP = 10


def summary(folder: Path, metrics: Mapping[str, Any]) -> str:
    """From the folder that ``fit`` has filled, and its metrics."""
    model = Checkpoint.read(folder / MODEL)
    if "lca/accuracy" not in metrics:
        return (
            f"The model is {folder / MODEL}. How good it is cannot be measured, for no class has named photos of two "
            "scenes that are new to the network. Add photos that were taken elsewhere, or on another day."
        )
    report, figures = json.loads((folder / REPORT / DATA).read_text(encoding="utf-8")), model.fit_figures
    lines = [" ".join(_quality(report, metrics, figures))]
    balances = bool(model.config["model"]["head"].get("balance"))
    if advice := list(_advice(report, metrics, figures, balances, _review_command(folder)))[:_ADVICE_GIVEN]:
        lines += ["", "What would help most:", *(f"- {line}" for line in advice)]
    return "\n".join([*lines, "", f"The model is {folder / MODEL}, and the report is {folder / REPORT / PAGE}."])


def _quality(report: Mapping[str, Any], metrics: Mapping[str, Any], figures: Mapping[str, Any]) -> Iterator[str]:
    images, share = report["levels"][-1]["images"], metrics["lca/accuracy"] / 100
    photos = "photos, each judged without its scene" if report["run"].get("out_of_fold") else "test photos"
    margin = 100 * _margin(share, report.get("worth", images))
    yield f"The best class is right for {share:.0%} of {images:,} {photos}, give or take {margin:.1f} points."
    if images < report["images"]:
        yield f"That leaves aside {counted(report['images'] - images, 'photo')} labelled only with a group."
    if share < 1 and len(report["levels"]) > 1:
        yield f"Of its mistakes, {metrics['lca/mistakes_at_1']:.0f}% are a sibling of the right class."
    if given := metrics.get("fallback/given"):
        named, right = metrics["fallback/named"], metrics["fallback/given_accuracy"]
        yield f"It gives a trusted answer for {given:.0%}, and {right:.1%} of those are right."
        if named:
            yield f"It names a class for {named:.0%}, and {metrics['fallback/named_accuracy']:.1%} of those are right."
    elif report["fallback"]:
        yield "Every trusted answer is withdrawn."
    if "fallback/unseen_accuracy" in metrics:
        right, classes = metrics["fallback/unseen_accuracy"], len(report["unseen"])
        yield f"For {counted(classes, 'class', 'classes')} that it never saw, {right:.0%} are right or withdrawn."
    if figures.get("unlabelled"):
        yield f"It has also learnt from {counted(figures['unlabelled'], 'photo')} without a label."


def _advice(
    report: Mapping[str, Any], metrics: Mapping[str, Any], figures: Mapping[str, Any], balances: bool, review: str
) -> Iterator[str]:
    """The most pressing first."""
    goal = (report["run"]["goal"] or {}).get("target_accuracy")
    worth = report.get("worth", report["levels"][-1]["images"]) * metrics.get("fallback/given", 0)
    if goal and worth and metrics["fallback/given_accuracy"] < goal - _margin(goal, worth):
        yield f"More photos like the test's, which differ from the others: the trusted answers miss their {goal:.0%}."
    if suspects := figures.get("suspects"):
        yield (
            f"A look at {counted(suspects['photos'], 'label')} that the model firmly contradicts, with `{review}`. If "
            f"they are wrong, it could name a class for {suspects['named']:.0%} in place of {figures['named']:.0%}."
        )
    if more := figures.get("more"):
        yield (
            f"About {10 * math.ceil(more['photos'] / 10):,} more photos, each of a new scene. They would let it name a "
            f"class for {more['named']:.0%} in place of {figures['named']:.0%}."
        )
    if unmeasured := figures.get("unmeasured"):
        yield f"Photos of further scenes for {listed(unmeasured)}, which it has learnt, but cannot be measured on."
    common = metrics.get("lca/recall_many", metrics.get("lca/recall_medium", 0))
    if common - metrics.get("lca/recall_few", common) >= _RARE_GAP:
        rare = metrics["lca/recall_few"]
        others = "over 100" if "lca/recall_many" in metrics else "more"
        yield (
            f"More photos of the classes that have under 20{'' if balances else ', or --balance'}: "
            f"they get {rare:.0f}%, and those with {others} get {common:.0f}%."
        )
    if worst := report["recall"]["worst"][:_CLASSES_NAMED]:
        named = ", ".join(f"{printable(row['path'][-1])} ({row['right']} of {row['images']} right)" for row in worst)
        yield f"More varied photos of {named}."


def _review_command(folder: Path) -> str:
    """For the same photos and labels."""
    options = stored_options(folder)
    words = ["bilt-mm", "review", *options.get("photos", ())]
    words += [word for file in options.get("labels", ()) for word in ("--labels", file)]
    words += [word for old, new in options.get("rename", {}).items() for word in ("--rename", f"{old}={new}")]
    for name in ("tree", "group_by", "label_options", "tree_options"):
        if (value := options.get(name)) not in (None, {}):
            values = (
                [f"{key}={_typed(item)}" for key, item in value.items()] if isinstance(value, dict) else [str(value)]
            )
            words += [f"--{name.replace('_', '-')}", *values]
    return shell_words([*words, "--out", "review"])


def _typed(value: Any) -> str:
    return f"[{','.join(map(str, value))}]" if isinstance(value, list) else str(value)


def _margin(share: float, photos: float) -> float:
    """Half of Agresti and Coull's 95% interval, which does not vanish at 100%."""
    centre = (share * photos + 2) / (photos + 4)
    return 1.96 * math.sqrt(centre * (1 - centre) / (photos + 4))
