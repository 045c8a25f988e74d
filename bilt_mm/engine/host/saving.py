"""Saving checkpoints atomically.

MMEngine writes in place, so an interruption or a full disk would leave half a file under a checkpoint's name.
"""

from typing import Any

import mmengine.runner.checkpoint
import mmengine.runner.runner
from mmengine.runner.checkpoint import save_checkpoint

from bilt_mm.engine.scope import is_ours
from bilt_mm.files import save_tensors


def save_atomically(checkpoint: dict[str, Any], filename: str, *args: Any, **options: Any) -> None:
    """MMEngine's ``save_checkpoint``, by way of a temporary file unless the storage is remote."""
    if "://" in filename or any([*args, *options.values()]):
        save_checkpoint(checkpoint, filename, *args, **options)
    else:
        save_tensors(checkpoint, filename)


def _save(*args: Any, **options: Any) -> None:
    (save_atomically if is_ours() else save_checkpoint)(*args, **options)


# The first is Runner's, and the second is FlexibleRunner's.
mmengine.runner.runner.save_checkpoint = mmengine.runner.checkpoint.save_checkpoint = _save
