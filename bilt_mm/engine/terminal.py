"""Brief output for a person: bars, warnings and results. The full log still goes to its file."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from mmengine.dist import is_main_process
from mmengine.logging import print_log
from rich.console import Console
from rich.progress import Progress

_BARS: ContextVar[Progress | None] = ContextVar("bars", default=None)
# MMEngine's remarks on its own workings, and on weights, which we check ourselves.
_NOISE = (
    '"FileClient"',
    '"HardDiskBackend"',
    "The model and loaded state dict",
    "The dataset metainfo",
    "init_weights of",
)
_FROZEN = "is skipped since its requires_grad=False"


@contextmanager
def brief_output(wanted: bool = True) -> Iterator[None]:
    """A block in which only what :func:`say` says, warnings and progress bars reach the standard output."""
    if not wanted or current_bars():
        yield
        return
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    bars = Progress(console=console, transient=True, disable=not console.is_terminal)
    token = _BARS.set(bars)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"(mmengine|mmcv|mmpretrain|torch|timm)\b")
            warnings.showwarning = lambda message, *_, **__: print_log(str(message), "current", logging.WARNING)
            yield
    finally:
        _BARS.reset(token)
        if bars.live.is_started:
            bars.stop()


def current_bars() -> Progress | None:
    """The progress bars of the open block, if there is one."""
    return _BARS.get()


def say(text: str) -> None:
    """Log a result, which brief output shows too."""
    print_log(text, "current")
    show(text)


def show(text: str) -> None:
    """Print in brief output alone."""
    if (bars := current_bars()) and is_main_process():
        bars.console.print(text)


def show_record(record: Any) -> None:
    """Print a warning of the log, unless it is one that no user can act on."""
    message = record.getMessage()
    if record.levelno >= logging.WARNING and not (message.startswith(_NOISE) or message.endswith(_FROZEN)):
        show(f"Warning: {message}")
