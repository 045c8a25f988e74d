"""A fitted model in a few plain sentences: how good it is, and what would most improve it."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bilt_mm.engine.configs import load_config
from bilt_mm.engine.image_record import NEAR_COPIES_KEY
from bilt_mm.fit.fit_folder import CONFIG, MODEL, REPORT
from bilt_mm.messages import counted, printable
from bilt_mm.report.collecting import DATA, PAGE

_ADVICE_GIVEN, _CLASSES_NAMED = 3, 3
_RARE_GAP, _ENOUGH_PASSES = 10, 5


def summary(folder: Path, metrics: Mapping[str, Any]) -> str:
    """From the folder that ``fit`` has filled, and its metrics."""
    report = json.loads((folder / REPORT / DATA).read_text(encoding="utf-8"))
    sentences = list(_quality(report, metrics))
    advice = list(_advice(load_config(folder / CONFIG), report, metrics))[:_ADVICE_GIVEN]
    lines = [" ".join(sentences)]
    if advice:
        lines += ["", "What would help most:", *(f"- {line}" for line in advice)]
    return "\n".join([*lines, "", f"The model is {folder / MODEL}, and the report is {folder / REPORT / PAGE}."])


def _quality(report: Mapping[str, Any], metrics: Mapping[str, Any]) -> Iterator[str]:
    if "lca/accuracy" not in metrics:
        return
    images, share = report["levels"][-1]["images"], metrics["lca/accuracy"] / 100
    # Agresti and Coull's interval, which does not vanish at 100%.
    centre = (share * images + 2) / (images + 4)
    margin = 196 * math.sqrt(centre * (1 - centre) / (images + 4))
    yield f"The best class is right for {share:.0%} of {images:,} test photos, give or take {margin:.1f} points."
    if share < 1 and len(report["levels"]) > 1:
        yield f"Of its mistakes, {metrics['lca/mistakes_at_1']:.0f}% are a sibling of the right class."
    if report["fallback"]:
        named = report["fallback"]["answers_by_depth"][-1] / images
        yield f"Its trusted answers are right for {metrics['fallback/accuracy']:.1%}, and {named:.0%} name a class."
    if "fallback/unseen_accuracy" in metrics:
        right, classes = metrics["fallback/unseen_accuracy"], len(report["unseen"])
        yield f"For {counted(classes, 'class', 'classes')} that it never saw, they are right for {right:.0%}."


def _advice(cfg: Any, report: Mapping[str, Any], metrics: Mapping[str, Any]) -> Iterator[str]:
    """The most pressing first."""
    if cfg.get(NEAR_COPIES_KEY):
        yield "Test photos of other scenes, or --group-by: these resemble the training photos, so the figures flatter."
    goal = (report["run"]["goal"] or {}).get("target_accuracy")
    images = report["levels"][-1]["images"]
    if goal and metrics.get("fallback/accuracy", 1) < goal - 2 * math.sqrt(goal * (1 - goal) / max(images, 1)):
        yield f"More calibration photos, taken as the test photos were: the trusted answers miss their {goal:.0%}."
    common = metrics.get("lca/recall_many", metrics.get("lca/recall_medium", 0))
    if common - metrics.get("lca/recall_few", common) >= _RARE_GAP:
        remedy = "" if cfg.model.head.get("balance") else ", or --balance"
        rare = metrics["lca/recall_few"]
        others = "over 100" if "lca/recall_many" in metrics else "more"
        yield (
            f"More photos of the classes that have under 20{remedy}: "
            f"they get {rare:.0f}%, and those with {others} get {common:.0f}%."
        )
    if worst := report["recall"]["worst"][:_CLASSES_NAMED]:
        named = ", ".join(f"{printable(row['path'][-1])} ({row['right']} of {row['images']} right)" for row in worst)
        yield f"More varied photos of {named}, and a look at their labels with `bilt-mm review`."
    passes = cfg.train_cfg.get("max_epochs", _ENOUGH_PASSES) * cfg.train_dataloader.sampler.get("share", 1)
    if passes < _ENOUGH_PASSES and metrics.get("lca/accuracy", 100) < 99:
        yield f"More time: it saw each photo {passes:.1f} times. --minutes buys larger pictures and more passes."
