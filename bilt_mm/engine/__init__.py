"""The Runner and its hooks. Importing this registers every part, and applies the few patches in ``patches.py``."""

from bilt_mm.engine import patches
from bilt_mm.engine.show_hook import TreeVisualizationHook

__all__ = ["TreeVisualizationHook", "patches"]
