"""Letting every classifier take up the calibration in a checkpoint.

MMPretrain's classifiers have no place for a post-processor, and its tools and inferencer build them from
the config alone. All of them load a ``state_dict``, so that is where the calibration travels.
"""

from collections.abc import Mapping
from typing import Any

from mmpretrain.models import BaseClassifier, HuggingFaceClassifier, TimmClassifier

from bilt_mm.calibration.stored import CALIBRATION_KEY, Calibration
from bilt_mm.engine.host.patching import Stock, patch
from bilt_mm.errors import InputError
from bilt_mm.models.fallback import Fallback


def _load_with_calibration(
    stock: Stock, model: BaseClassifier, state_dict: dict[str, Any], prefix: str, *args: Any
) -> None:
    packed = state_dict.pop(prefix + CALIBRATION_KEY, None)
    if packed is None:
        Fallback.detach(model)
    else:
        Fallback.attach(model, Calibration.unpack(packed))
    stock(model, state_dict, prefix, *args)


def _refuse_a_head(stock: Stock, model: BaseClassifier, *args: Any, **options: Any) -> None:
    """The two below pass unknown options on to their library, whose error names neither the head nor a remedy."""
    if isinstance(options.get("head"), Mapping) and "hierarchy" in options["head"]:
        raise InputError(
            f"{type(model).__name__} has its own classifier, and takes no head. Use model = dict(type="
            "'ImageClassifier', backbone=dict(type='TIMMBackbone', model_name=..., pretrained=True), head=...)."
        )
    stock(model, *args, **options)


patch(BaseClassifier, "_load_from_state_dict", _load_with_calibration)
patch(TimmClassifier, "__init__", _refuse_a_head)
patch(HuggingFaceClassifier, "__init__", _refuse_a_head)
