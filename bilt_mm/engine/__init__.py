"""Fitting the plugin into MMEngine. Everything that works around the host is in ``host/``."""

from bilt_mm.engine import host, rebuilding
from bilt_mm.engine.hierarchy_hook import HierarchyHook
from bilt_mm.engine.show_hook import TreeVisualizationHook

__all__ = ["HierarchyHook", "TreeVisualizationHook", "host", "rebuilding"]
