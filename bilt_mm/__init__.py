"""Label trees for MMPretrain classifiers. Importing the package registers all of its parts."""

from bilt_mm import engine
from bilt_mm.datasets import HeldOutSplit, HierarchicalDataset
from bilt_mm.evaluation import FallbackMetric, LCAMetric
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.inference import HierarchicalInferencer
from bilt_mm.models import (
    AIGDLLoss,
    DARTSPostProcessor,
    GeneralizedLogitPostProcessor,
    HistogramPostProcessor,
    LogitsTreeHead,
    SoftmaxClimbingPostProcessor,
)
from bilt_mm.version import __version__

__all__ = [
    "AIGDLLoss",
    "DARTSPostProcessor",
    "FallbackMetric",
    "GeneralizedLogitPostProcessor",
    "HeldOutSplit",
    "HierarchicalDataset",
    "HierarchicalInferencer",
    "Hierarchy",
    "HistogramPostProcessor",
    "LCAMetric",
    "LogitsTreeHead",
    "SoftmaxClimbingPostProcessor",
    "__version__",
    "engine",
]
