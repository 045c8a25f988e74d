"""A Runner has yapf format the same config again for each log, dump and checkpoint, which takes seconds in all."""

import functools
from typing import Any

import mmengine.config.config
from mmengine.config.config import FormatCode


@functools.lru_cache(maxsize=4)
def _formatted(text: str, style: tuple[tuple[str, Any], ...]) -> tuple[str, bool]:
    return FormatCode(text, style_config=dict(style))


def _format_once(text: str, style_config: dict[str, Any], **_: Any) -> tuple[str, bool]:
    return _formatted(text, tuple(style_config.items()))


mmengine.config.config.FormatCode = _format_once
