"""On import, mmcv-lite warns that it lacks a compiled operator which no classifier uses."""

import warnings

warnings.filterwarnings("ignore", message="Fail to import ``MultiScaleDeformableAttention``")
