"""Keeping the validation figures of a training, however often it is interrupted."""

from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop, Runner

from bilt_mm.study.records import read_record, write_record


class HistoryHook(Hook):
    """Writes the figures of each validation to ``file``.

    Attributes:
        history: Those figures, keyed by the epoch, or by the iteration if training does not go by epochs.
    """

    # After CheckpointHook has kept the best weights.
    priority = "LOWEST"

    def __init__(self, file: Path) -> None:
        self.file = file
        self.history: dict[str, dict[str, float]] = read_record(file)["history"] if file.exists() else {}

    def before_train(self, runner: Runner) -> None:
        # A checkpoint is written before its validation, and once more before this record is.
        step = _step(runner)
        self.history = {key: figures for key, figures in self.history.items() if int(key) <= step}
        if step and str(step) not in self.history:
            runner.val_loop.run()

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        self.history[str(_step(runner))] = lca_figures(metrics or {})
        write_record(self.file, history=self.history)


def lca_figures(metrics: dict[str, Any]) -> dict[str, float]:
    """LCAMetric's figures, without their prefix."""
    return {key.removeprefix("lca/"): value for key, value in metrics.items() if key.startswith("lca/")}


def _step(runner: Runner) -> int:
    return runner.epoch if isinstance(runner.train_loop, EpochBasedTrainLoop) else runner.iter
