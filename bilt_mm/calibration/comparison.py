"""The table of the generalized-logits slides: every method's scores, side by side."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch

from bilt_mm.calibration import (
    DARTSPostProcessor,
    GeneralizedLogitPostProcessor,
    HistogramPostProcessor,
    PostProcessor,
    SoftmaxClimbingPostProcessor,
)
from bilt_mm.calibration.inputs import Array, checked_indices, checked_logits
from bilt_mm.errors import InputError
from bilt_mm.functional.fallback_scores import fallback_scores
from bilt_mm.hierarchy import HierarchySpec, as_hierarchy

METHODS: Mapping[str, Callable[..., PostProcessor]] = {
    "generalized logits": GeneralizedLogitPostProcessor,
    "generalized logits, slides": partial(GeneralizedLogitPostProcessor, estimator="slides"),
    "DARTS": DARTSPostProcessor,
    "histograms": HistogramPostProcessor,
    "softmax climbing": SoftmaxClimbingPostProcessor,
}
COLUMNS = {
    "c_persist": "C-Persist",
    "c_soften": "C-Soften",
    "c_withdrawn": "C-Withdrawn",
    "c_corrupt": "C-Corrupt",
    "ic_remain": "IC-Remain",
    "ic_reform": "IC-Reform",
    "ic_withdrawn": "IC-Withdrawn",
    "accuracy": "accuracy",
    "avg_sig": "avg-sIG",
}


def comparison_table(
    tree: HierarchySpec,
    calib_logits: Array,
    calib_labels: Array,
    test_logits: Array,
    test_labels: Array,
    levels: Sequence[float] = (0.90, 0.95),
    methods: Mapping[str, Callable[..., PostProcessor]] = METHODS,
    calib_start: Array | None = None,
    test_start: Array | None = None,
) -> str:
    """Fit each method on the calibration samples and score it on the test samples, as a Markdown table.

    Each level is used as a ``confidence`` and as a ``target_accuracy``. A method that refuses a tree of
    this size is left out with a warning, and so are samples labelled with an inner node.

    Args:
        tree: The tree.
        calib_logits: Shape (N, K).
        calib_labels: Shape (N,).
        test_logits: Shape (M, K).
        test_labels: Shape (M,).
        levels: The thresholds and targets.
        methods: By row name, what builds the method from a tree.
        calib_start: The leaves that the model decides on, where those are not the argmax.
        test_start: The same for the test samples.
    """
    tree = as_hierarchy(tree)
    logits, flat = checked_logits(tree, test_logits, test_start)
    truths = checked_indices("test_labels", test_labels, len(logits), tree.num_nodes).to(logits.device)
    leaves = truths < tree.num_classes
    if not leaves.any():
        raise InputError("There is nothing to score: no test sample is labelled with a leaf.")
    if not leaves.all():
        warnings.warn(f"{int((~leaves).sum()):,} test samples of inner nodes are left out.", stacklevel=2)
        logits, flat, truths = logits[leaves], flat[leaves], truths[leaves]

    def row(method: str, goal: str, answers: torch.Tensor) -> list[str]:
        scores = fallback_scores(tree, answers, flat, truths)
        return [method, goal, *(f"{scores[key]:.3f}" for key in COLUMNS)]

    fitted = {}
    for name, build in methods.items():
        try:
            fitted[name] = build(tree)
        except InputError as refusal:
            warnings.warn(f"{name} is left out. {refusal}", stacklevel=2)
        else:
            fitted[name].fit(calib_logits, calib_labels, calib_start)

    rows = [["method", "goal", *COLUMNS.values()], ["---"] * 2 + ["---:"] * len(COLUMNS)]
    rows.append(row("flat classifier", "", flat))
    for goal, word in (("confidence", "confidence"), ("target_accuracy", "target")):
        for level in levels:
            for name, method in fitted.items():
                if goal == "target_accuracy" or "confidence" in method.default_goal:
                    answers = method.set_goal(**{goal: level}).predict(logits, flat).node
                    rows.append(row(name, f"{word} {level:g}", answers))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)
