"""Messages for the user, and keeping them out of a command's result."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

from mmengine.logging import MMLogger, print_log
from rich.console import Console
from rich.progress import track

from bilt_mm.text import escaped, plain_warnings, tell

__all__ = ["plain_warnings", "reserved_stdout", "tell", "tracked", "warn"]


def warn(message: str) -> None:
    """Log a warning that may hold the names of files or classes."""
    print_log(escaped(message), logger="current", level=logging.WARNING)


def tracked(items: Iterable[Any], description: str, total: int | None = None) -> Iterable[Any]:
    """The items, with a progress bar if the standard error is a terminal."""
    console = Console(stderr=True)
    return track(items, description, total, console=console, transient=True, disable=not console.is_terminal)


@contextmanager
def reserved_stdout() -> Iterator[TextIO]:
    """Yield the standard output, while prints and MMEngine's log go to the standard error."""
    handlers = MMLogger.get_current_instance().handlers
    streams = {handler: handler.stream for handler in handlers if type(handler) is logging.StreamHandler}
    stdout = sys.stdout
    try:
        for handler in streams:
            handler.stream = sys.stderr
        with redirect_stdout(sys.stderr), plain_warnings():
            yield stdout
    finally:
        for handler, stream in streams.items():
            handler.stream = stream
