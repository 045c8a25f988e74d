"""Metrics."""

from bilt_mm.evaluation.fallback_metric import FallbackMetric
from bilt_mm.evaluation.lca_metric import LCAMetric

__all__ = ["FallbackMetric", "LCAMetric"]
