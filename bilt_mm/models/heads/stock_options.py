"""What a stock config leaves in ``model.head`` when only the head's type is changed."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

from mmengine.logging import print_log
from mmpretrain.registry import MODELS

from bilt_mm.errors import InputError
from bilt_mm.models.losses import AIGDLLoss

# The arguments of MMPretrain's own single-label heads and losses. Any other key is a mistake.
_HEAD_KEYS = frozenset(
    [
        "act_cfg",
        "distillation",
        "dropout",
        "dropout_rate",
        "hidden_dim",
        "init_scale",
        "mid_channels",
        "norm_cfg",
        "deploy",
    ]
)
_LOSS_KEYS = frozenset(
    [
        "class_weight",
        "label_smooth_val",
        "mode",
        "num_classes",
        "pos_weight",
        "reduction",
        "use_sigmoid",
        "use_soft",
    ]
)
_OWN_LOSS_KEYS = frozenset(inspect.signature(AIGDLLoss).parameters)
# Other losses, such as FocalLoss, have an alpha or a gamma of their own.
_LOSSES_WITHOUT_OUR_KEYS = ("CrossEntropyLoss", "LabelSmoothLoss")


def drop_stock_head_options(options: Mapping[str, Any]) -> None:
    """Say which options of the stock head have no effect, and refuse those that no head knows."""
    _refuse_unknown("LogitsTreeHead", set(options) - _HEAD_KEYS)
    if options:
        print_log(f"LogitsTreeHead ignores the stock head's {', '.join(sorted(options))}.", logger="current")


def build_loss(loss: Mapping[str, Any] | AIGDLLoss | None) -> AIGDLLoss:
    """The AIGDL loss of a config, which may be a stock loss or be merged with one."""
    if isinstance(loss, AIGDLLoss):
        return loss
    options = {key: value for key, value in (loss or {}).items() if key not in ("_scope_", "_delete_")}
    kind = options.pop("type", AIGDLLoss)
    loss_class = MODELS.get(kind) if isinstance(kind, str) else kind
    if loss_class is None:
        raise InputError(f"The head's loss has the unknown type {kind!r}. Use type='AIGDLLoss'.")

    is_ours = issubclass(loss_class, AIGDLLoss)
    own = {}
    if is_ours or loss_class.__name__ in _LOSSES_WITHOUT_OUR_KEYS:
        own = {key: value for key, value in options.items() if key not in _LOSS_KEYS}
    if not is_ours or loss_class is AIGDLLoss:
        _refuse_unknown("AIGDLLoss", set(own) - _OWN_LOSS_KEYS)
    module = (loss_class if is_ours else AIGDLLoss)(**own)

    for key in ("class_weight", "pos_weight"):
        if options.get(key) is not None and key not in own:
            warnings.warn(
                f"The loss's {key} has no effect: AIGDLLoss weighs all classes alike. To favour rare classes, give the "
                "head balance=1.",
                stacklevel=2,
            )
    ignored = ", ".join(sorted(set(options) - set(own)))
    if not is_ours:
        dropped = f" ({ignored})" if ignored else ""
        print_log(f"The inherited loss {loss_class.__name__}{dropped} is replaced by {module}.", logger="current")
    elif ignored:
        print_log(f"{module} ignores the inherited loss's {ignored}.", logger="current")
    return module


def _refuse_unknown(owner: str, keys: set[str]) -> None:
    if keys:
        raise InputError(
            f"{owner} has no option {', '.join(map(repr, sorted(keys)))}. Correct it or, if it comes from a "
            "base config, put _delete_=True beside the type."
        )
