"""The host's messages, and ours among them."""

import logging
import warnings
from typing import Any

import mmengine.runner.checkpoint
from mmengine.logging import MMLogger, print_log

from bilt_mm.engine.host.patching import Stock, patch
from bilt_mm.engine.terminal import current_bars, show_record


def _call_handlers_briefly(stock: Stock, logger: MMLogger, record: logging.LogRecord) -> None:
    """MMEngine has one level for the screen and the file."""
    if not current_bars():
        return stock(logger, record)
    show_record(record)
    for handler in logger.handlers:
        if isinstance(handler, logging.FileHandler) and record.levelno >= handler.level:
            handler.handle(record)


def _print_log_briefly(message: Any, logger: Any = None, level: int = logging.INFO) -> None:
    """The loading of checkpoints is printed past the log."""
    print_log(message, "current" if logger is None and current_bars() else logger, level)


class _IntoTheRunsLog(logging.Handler):
    """The layers that know nothing of MMEngine log through Python's own logging."""

    def emit(self, record: logging.LogRecord) -> None:
        print_log(record.getMessage(), "current", record.levelno)


patch(MMLogger, "callHandlers", _call_handlers_briefly)
mmengine.runner.checkpoint.print_log = _print_log_briefly
logging.getLogger("bilt_mm").addHandler(_IntoTheRunsLog())
# On import, mmcv-lite warns that it lacks a compiled operator which no classifier uses.
warnings.filterwarnings("ignore", message="Fail to import ``MultiScaleDeformableAttention``")
