"""Whether the host is working for us. Outside of that, it does what it would do without bilt_mm."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IS_OURS = ContextVar("is_ours", default=False)


@contextmanager
def ours() -> Iterator[None]:
    """A block of one of our commands, or of a run that has a tree."""
    token = _IS_OURS.set(True)
    try:
        yield
    finally:
        _IS_OURS.reset(token)


def is_ours() -> bool:
    """Whether such a block is open."""
    return _IS_OURS.get()
