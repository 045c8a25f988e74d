"""Wrapping a function of the host."""

import functools
from collections.abc import Callable
from typing import Any

Stock = Callable[..., Any]


def patch(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Make ``owner.name(...)`` call ``replacement(stock, ...)``, where ``stock`` is what it was until now."""
    stock = getattr(owner, name)
    setattr(owner, name, functools.wraps(stock)(lambda *args, **options: replacement(stock, *args, **options)))
