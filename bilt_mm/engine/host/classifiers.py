"""Letting every classifier take up the calibration in a checkpoint.

MMPretrain's classifiers have no place for a post-processor, and its tools and inferencer build them from
the config alone. All of them load a ``state_dict``, so that is where the calibration travels.
"""

from typing import Any

from mmpretrain.models import BaseClassifier

from bilt_mm.models.calibration import CALIBRATION_KEY, Calibration
from bilt_mm.models.fallback import Fallback

_load_from_state_dict = BaseClassifier._load_from_state_dict


def _load_with_calibration(model: BaseClassifier, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
    packed = state_dict.pop(prefix + CALIBRATION_KEY, None)
    if packed is None:
        Fallback.detach(model)
    else:
        Fallback.attach(model, Calibration.unpack(packed))
    _load_from_state_dict(model, state_dict, prefix, *args)


BaseClassifier._load_from_state_dict = _load_with_calibration
