"""Writing files without losing anything."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bilt_mm.errors import InputError


def require_new(path: str | os.PathLike[str]) -> Path:
    """Return ``path``, or raise if something is already there."""
    if os.path.lexists(path):
        raise InputError(f"{path} already exists and is left as it is. Choose another name, or remove it.")
    return Path(path)


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside ``path``, which takes its place once the block succeeds."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield temporary
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
