"""Label trees for MMPretrain classifiers. Importing the package registers all of its parts."""

from bilt_mm.hierarchy import Hierarchy
from bilt_mm.version import __version__

__all__ = ["Hierarchy", "__version__"]
