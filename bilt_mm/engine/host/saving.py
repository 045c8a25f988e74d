"""Saving checkpoints atomically.

MMEngine writes in place, so an interruption or a full disk would leave half a file under a checkpoint's name.
"""

import os
from typing import Any

import mmengine.runner.runner
from mmengine.runner.checkpoint import save_checkpoint

from bilt_mm.files import atomic_path


def save_atomically(checkpoint: dict[str, Any], filename: str, *args: Any, **options: Any) -> None:
    """MMEngine's ``save_checkpoint``, by way of a temporary file unless the storage is remote."""
    if "://" in filename or any([*args, *options.values()]):
        save_checkpoint(checkpoint, filename, *args, **options)
        return
    with atomic_path(filename) as temporary:
        save_checkpoint(checkpoint, os.fspath(temporary))


mmengine.runner.runner.save_checkpoint = save_atomically
