"""Reading checkpoints safely, what we keep in them, and rebuilding a model from one."""

from bilt_mm.checkpoints.checkpoint import Checkpoint, find_checkpoint
from bilt_mm.checkpoints.rebuilding import rebuilt_classifier

__all__ = ["Checkpoint", "find_checkpoint", "rebuilt_classifier"]
