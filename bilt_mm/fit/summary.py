"""A fitted model in a few plain sentences: how good it is, and what would most improve it."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bilt_mm.checkpoints import Checkpoint
from bilt_mm.fit.fit_folder import photos_of
from bilt_mm.fit.stages import MODEL, REPORT
from bilt_mm.messages import counted, listed, printable, shell_words
from bilt_mm.photos.labelling import PhotoOptions
from bilt_mm.report.collecting import DATA, PAGE

_ADVICE_GIVEN, _CLASSES_NAMED = 3, 3
_RARE_GAP, _FEW_NAMED = 10, 8
_TOO_FEW_SCENES = (
    "no class has named photos of two scenes that are new to the network. Add photos that were taken elsewhere, or on "
    "another day"
)
_TOO_FEW_DRAWN = "too few of the photos that were drawn at random have a class for their label"


def summary(folder: Path, metrics: Mapping[str, Any]) -> str:
    """From the folder that ``fit`` has filled, and its metrics."""
    model = Checkpoint.read(folder / MODEL)
    figures, ending = model.fit_figures, f"The model is {folder / MODEL}"
    review = _review_command(folder, figures)
    if "lca/accuracy" not in metrics:
        lines = [f"How good it is cannot be measured, for {_TOO_FEW_DRAWN if 'round' in figures else _TOO_FEW_SCENES}."]
    else:
        report = json.loads((folder / REPORT / DATA).read_text(encoding="utf-8"))
        lines = [" ".join(_quality(report, metrics, figures))]
        balances = bool(model.config["model"]["head"].get("balance"))
        if advice := list(_advice(report, metrics, figures, balances, review))[:_ADVICE_GIVEN]:
            lines += ["", "What would help most:", *(f"- {line}" for line in advice)]
        ending += f", and the report is {folder / REPORT / PAGE}"
    if "round" not in figures:
        return "\n".join([*lines, "", f"{ending}."])
    tuning = ["When you have labelled enough, --fine-tune may make it better."] * (
        figures["has_room"] and not figures["fine_tuning"]
    )
    return "\n".join([*lines, "", *_round(figures), *tuning, "", f"{ending}.", f"For the next round, run: {review}"])


def _quality(report: Mapping[str, Any], metrics: Mapping[str, Any], figures: Mapping[str, Any]) -> Iterator[str]:
    images, share = report["levels"][-1]["images"], metrics["lca/accuracy"] / 100
    photos = "photos, each judged without its scene" if report["run"].get("out_of_fold") else "test photos"
    photos = photos.replace("photos,", "photos that were not picked for being hard,") if "round" in figures else photos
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
        each = figures["round"]["labels_per_fair_one"] if "round" in figures else 1
        kind = "labels from the next rounds" if "round" in figures else "photos, each of a new scene"
        yield (
            f"About {10 * math.ceil(each * more['photos'] / 10):,} more {kind}. They would let it name a "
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


def _round(figures: Mapping[str, Any]) -> Iterator[str]:
    """What a review's last page bought."""
    if not (last := figures.get("round")):
        return
    classes = counted(last["classes"], "class", "classes")
    bought = f"Round {last['number']} added {counted(last['labels'], 'label')} and {classes}."
    if "gain" in last:
        points = round(100 * last["gain"])
        change = f"{counted(abs(points), 'point')} {'more' if points > 0 else 'less'} often" if points else "as often"
        bought += f" With them, the best class is right {change} on the same photos."
    yield bought
    if few := last["few"]:
        named = listed((f"{name} ({scenes})" for name, scenes in few), _FEW_NAMED)
        yield f"These classes most need more labels, having so few scenes: {named}."
        if any(scenes == 1 for _, scenes in few):
            yield "A class of one scene counts as a mistake above, so the model is better than it can show yet."
    if last["lacking"]:
        yield f"The model lacks {counted(last['lacking'], 'class', 'classes')} of the tree, for want of a label."


def _review_command(folder: Path, figures: Mapping[str, Any]) -> str:
    """For the same photos and labels."""
    options = photos_of(folder / MODEL) or PhotoOptions(["PHOTOS"])
    if last := figures.get("round"):
        words = PhotoOptions(options.photos).as_words()
        return shell_words(
            ["bilt-mm", "review", *words, "--model", str(folder / MODEL), "--out", f"round{last['number'] + 1}"]
        )
    return shell_words(["bilt-mm", "review", *options.as_words(), "--out", "review"])


def _margin(share: float, photos: float) -> float:
    """Half of Agresti and Coull's 95% interval, which does not vanish at 100%."""
    centre = (share * photos + 2) / (photos + 4)
    return 1.96 * math.sqrt(centre * (1 - centre) / (photos + 4))
