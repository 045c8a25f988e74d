"""A progress bar over a test loop."""

from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner
from rich.progress import Progress


class ProgressHook(Hook):
    """Shows how far the first rank has come."""

    def __init__(self, description: str) -> None:
        self.description = description
        self.progress = Progress()

    @master_only
    def before_test_epoch(self, runner: Runner) -> None:
        self.task = self.progress.add_task(self.description, total=len(runner.test_dataloader))
        self.progress.start()

    @master_only
    def after_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self.progress.advance(self.task)
        if self.progress.finished:
            self.progress.stop()
