"""Steps after any classifier that answer with the most specific label that can be trusted."""

from bilt_mm.models.post_processors.base import PostProcessor
from bilt_mm.models.post_processors.darts import DARTSPostProcessor
from bilt_mm.models.post_processors.decider import Answers
from bilt_mm.models.post_processors.generalized_logits import GeneralizedLogitPostProcessor
from bilt_mm.models.post_processors.histogram import HistogramPostProcessor
from bilt_mm.models.post_processors.softmax_climbing import SoftmaxClimbingPostProcessor

__all__ = [
    "Answers",
    "DARTSPostProcessor",
    "GeneralizedLogitPostProcessor",
    "HistogramPostProcessor",
    "PostProcessor",
    "SoftmaxClimbingPostProcessor",
]
