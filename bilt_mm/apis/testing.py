"""Testing a checkpoint, and saying what came of it."""

import os
from collections.abc import Mapping
from typing import Any

import mmengine
from mmengine.config import Config
from mmengine.dist import is_main_process
from mmengine.evaluator import DumpResults

from bilt_mm.apis.running import build_test_runner
from bilt_mm.engine.checkpoints import Checkpoint
from bilt_mm.engine.terminal import say, show
from bilt_mm.errors import InputError
from bilt_mm.files import atomic_path
from bilt_mm.report import add_report

_PLAIN_WORDS = {
    "lca/accuracy": ("The best class is right for", "{:.1f}%"),
    "accuracy/top1": ("The likeliest class is right for", "{:.1f}%"),
    "lca/mean_recall": ("Averaged over the classes, for", "{:.1f}%"),
    "lca/recall_few": ("Over those under 20 photos, for", "{:.1f}%"),
    "lca/mistake_severity": ("A mistake is off by, in levels", "{:.2f}"),
    "lca/hier_dist@1": ("An answer is off by, on average", "{:.3f}"),
    "fallback/accuracy": ("The trusted answer is right for", "{:.1%}"),
    "fallback/avg_sig": ("Its specificity, from 0 to 1, is", "{:.2f}"),
}


def evaluate(
    cfg: Config,
    checkpoint: str | os.PathLike[str] | Checkpoint,
    out: str | None = None,
    out_item: str | None = None,
    report: str | os.PathLike[str] | None = None,
    **options: bool,
) -> dict[str, Any]:
    """Test a checkpoint, and return the metrics.

    Args:
        cfg: The config.
        checkpoint: The checkpoint, or a work_dir.
        out: A file for the predictions or, if ``out_item`` is "metrics", for those. An earlier one is kept beside it.
        out_item: "pred" or "metrics".
        report: A folder for the report.
        **options: Those of :func:`build_test_runner`.
    """
    suffixes = (".json", ".yaml", ".yml", ".pkl", ".pickle") if out_item == "metrics" else (".pkl", ".pickle")
    if out_item and not out:
        raise InputError("--out-item needs --out FILE.")
    if out and not out.endswith(suffixes):
        raise InputError(f"--out must end in {' or '.join(suffixes)}. For the metrics, add --out-item metrics.")
    runner = build_test_runner(cfg, checkpoint, **options)
    if out and out_item != "metrics":
        runner.test_evaluator.metrics.append(_DumpPredictions(out))
    if report:
        add_report(runner, report)
    metrics = runner.test()
    if out and out_item == "metrics" and is_main_process():
        _dump(metrics, out)
    show(in_plain_words(metrics, len(runner.test_dataloader.dataset)))
    return metrics


def in_plain_words(metrics: Mapping[str, Any], images: int) -> str:
    """The main figures as a short table, or all of them if none is known."""
    rows = [(words, form.format(metrics[key])) for key, (words, form) in _PLAIN_WORDS.items() if key in metrics]
    rows = rows or [(key, f"{value:.4g}") for key, value in metrics.items() if isinstance(value, float)]
    unseen = metrics.get("fallback/unseen_images", 0)
    tables = {f"On {images - unseen:,} test images{' of known classes' * bool(unseen)}:": rows}
    if unseen:
        apart = {key.replace("/", "/unseen_"): words for key, words in _PLAIN_WORDS.items()}
        rows = [(words, form.format(metrics[key])) for key, (words, form) in apart.items() if key in metrics]
        tables[f"On {unseen:,} images of classes that the tree lacks:"] = rows
    return "\n".join(
        line
        for title, rows in tables.items()
        for line in (title, *(f"  {words:<34}{value:>7}" for words, value in rows))
    )


class _DumpPredictions(DumpResults):
    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        _dump(results, self.out_file_path)
        return {}


def _dump(content: Any, out: str) -> None:
    note = " The file of that name is kept beside it, with .earlier in its name." if os.path.exists(out) else ""
    with atomic_path(out, keep_earlier=True) as path:
        mmengine.dump(content, path)
    say(f"Results has been saved to {out}.{note}")
