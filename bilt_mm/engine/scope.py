"""Whether the host is working for us. Outside of that, it does what it would do without bilt_mm."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_ALREADY_READ: ContextVar[Mapping[str, Any] | None] = ContextVar("already_read", default=None)


@contextmanager
def ours(checkpoints: Mapping[str, Any] | None = None) -> Iterator[None]:
    """A block of one of our commands, or of a run that has a tree, with the checkpoints it has read, by path."""
    token = _ALREADY_READ.set(checkpoints or {})
    try:
        yield
    finally:
        _ALREADY_READ.reset(token)


def is_ours() -> bool:
    """Whether such a block is open."""
    return _ALREADY_READ.get() is not None


def already_read(path: str) -> Any:
    """The content of a checkpoint that the open block has read, or None."""
    return (_ALREADY_READ.get() or {}).get(path)
