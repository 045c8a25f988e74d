"""The label tree, its readers, and matching names to it. Nothing here imports MMEngine or MMPretrain."""

from bilt_mm.hierarchy.matching import ClassKey, match_classes
from bilt_mm.hierarchy.spec import HierarchySpec, as_hierarchy
from bilt_mm.hierarchy.tree import Hierarchy

__all__ = ["ClassKey", "Hierarchy", "HierarchySpec", "as_hierarchy", "match_classes"]
