"""What a stock config leaves in ``model.head`` when only the head's type is changed."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from mmpretrain.registry import MODELS

from bilt_mm.errors import InputError
from bilt_mm.models.losses import AIGDLLoss

# The arguments of MMPretrain's own single-label heads and losses. Any other key is a mistake.
_HEAD_KEYS = {
    "act_cfg",
    "deploy",
    "distillation",
    "dropout",
    "dropout_rate",
    "hidden_dim",
    "init_scale",
    "mid_channels",
    "norm_cfg",
}
_LOSS_KEYS = {
    "class_weight",
    "label_smooth_val",
    "mode",
    "num_classes",
    "pos_weight",
    "reduction",
    "use_sigmoid",
    "use_soft",
}
_OWN_LOSS_KEYS = frozenset(inspect.signature(AIGDLLoss).parameters)
# Other losses, such as FocalLoss, have an alpha or a gamma of their own.
_LOSSES_WITHOUT_OUR_KEYS = ("CrossEntropyLoss", "LabelSmoothLoss")


def ignored_head_options(options: Mapping[str, Any]) -> list[str]:
    """A note on the stock head's options, which have no effect. Those that no head knows are refused."""
    refuse_options("LogitsTreeHead", set(options) - _HEAD_KEYS)
    return [f"LogitsTreeHead ignores the stock head's {', '.join(sorted(options))}."] if options else []


def build_loss(loss: Mapping[str, Any] | AIGDLLoss | None) -> tuple[AIGDLLoss, list[str]]:
    """The AIGDL loss of a config, which may be a stock loss or be merged with one, and a note on what it ignores."""
    if isinstance(loss, AIGDLLoss):
        return loss, []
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
        refuse_options("AIGDLLoss", set(own) - _OWN_LOSS_KEYS)
    module = (loss_class if is_ours else AIGDLLoss)(**own)

    ignored = ", ".join(sorted(set(options) - set(own) - {"class_weight"}))
    if not is_ours:
        dropped = f" ({ignored})" if ignored else ""
        return module, [f"The inherited loss {loss_class.__name__}{dropped} is replaced by {module}."]
    return module, [f"{module} ignores the inherited loss's {ignored}."] if ignored else []


def refuse_options(owner: str, unknown: Iterable[str]) -> None:
    """Raise if there are any ``unknown`` options, with the remedy."""
    if keys := sorted(unknown):
        message = (
            f"{owner} has no option {', '.join(map(repr, keys))}. Correct it or, if it comes from a base config, put "
            "_delete_=True beside the type."
        )
        if "loss" in keys or "class_weight" in keys:
            message += " Only LogitsTreeHead takes over a stock loss and its class_weight."
        raise InputError(message)
