"""Progress bars over a run's loops, and a line for each epoch."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from rich.progress import Progress

from bilt_mm.engine.terminal import current_bars


class ProgressHook(Hook):
    """Shows how far a run has come, and the time that is left. ``description`` names the test loop."""

    priority = "VERY_LOW"

    def __init__(self, description: str) -> None:
        self.description = description
        self.progress = current_bars() or Progress()
        self._losses: list[float] = []

    def before_train(self, runner: Runner) -> None:
        self._start("Training", runner.max_iters, runner.iter)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self._losses.append(float(outputs.get("loss", 0)))
        self.progress.advance(self.task)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        figures = metrics or {}
        top1, severity = figures.get("lca/accuracy", figures.get("accuracy/top1")), figures.get("lca/mistake_severity")
        scores = "" if top1 is None else f", {top1:.1f}% right in validation"
        self._end_epoch(runner, scores + ("" if severity is None else f", mistakes {severity:.2f} levels off"))

    def before_train_epoch(self, runner: Runner) -> None:
        self._end_epoch(runner)

    def after_train(self, runner: Runner) -> None:
        self._end_epoch(runner)
        self._stop()

    def before_test_epoch(self, runner: Runner) -> None:
        self._start(self.description, len(runner.test_dataloader))

    def after_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self.progress.advance(self.task)
        if self.progress.finished:
            self._stop()

    def _start(self, description: str, total: int, done: int = 0) -> None:
        self.task = self.progress.add_task(description, total=total, completed=done)
        self.progress.start()

    def _stop(self) -> None:
        self.progress.remove_task(self.task)
        if self.progress.live.is_started:
            self.progress.stop()

    def _end_epoch(self, runner: Runner, scores: str = "") -> None:
        if self._losses:
            place = (
                f"Epoch {runner.epoch}/{runner.max_epochs}"
                if runner.epoch
                else f"Step {runner.iter}/{runner.max_iters}"
            )
            self.progress.console.print(f"{place}: loss {sum(self._losses) / len(self._losses):.3f}{scores}")
        self._losses = []
