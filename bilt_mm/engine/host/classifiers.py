"""Letting every classifier take up the calibration in a checkpoint.

MMPretrain's classifiers have no place for a post-processor, and its tools and inferencer build them from
the config alone. All of them load a ``state_dict``, so that is where the calibration travels.
"""

import functools
from collections.abc import Mapping
from typing import Any

from mmpretrain.models import BaseClassifier, HuggingFaceClassifier, TimmClassifier

from bilt_mm.calibration.stored import CALIBRATION_KEY, Calibration
from bilt_mm.errors import InputError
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


def _refusing_a_head(kind: type) -> None:
    """These two pass unknown options on to their library, whose error names neither the head nor a remedy."""
    construct = kind.__init__  # type: ignore[misc]

    @functools.wraps(construct)
    def checked(model: BaseClassifier, *args: Any, **options: Any) -> None:
        if isinstance(options.get("head"), Mapping) and "hierarchy" in options["head"]:
            raise InputError(
                f"{kind.__name__} has its own classifier, and takes no head. Use model = dict(type='ImageClassifier', "
                "backbone=dict(type='TIMMBackbone', model_name=..., pretrained=True), head=...)."
            )
        construct(model, *args, **options)

    kind.__init__ = checked  # type: ignore[misc]


_refusing_a_head(TimmClassifier)
_refusing_a_head(HuggingFaceClassifier)
