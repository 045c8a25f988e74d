"""Reading the config that a checkpoint holds as Python text, without running it."""

import ast
import math
from collections.abc import Mapping
from typing import Any

from bilt_mm.errors import CheckpointError

NAME_A_CONFIG = "Name the config it was trained with: --config FILE."
_NAMED_NUMBERS = {"inf": math.inf, "nan": math.nan}


class Opaque:
    """Stands for a value that is not plain data, such as the repr of a tree. Few of them matter."""


def parse_config(text: Any) -> dict[str, Any]:
    """The assignments in ``text``. What is neither a literal nor a ``dict(...)`` is :class:`Opaque`."""
    if not isinstance(text, str):
        raise CheckpointError(f"The checkpoint holds no config. {NAME_A_CONFIG}")
    try:
        return {
            statement.targets[0].id: _value(statement.value)
            for statement in ast.parse(text).body
            if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)
        }
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise CheckpointError(f"The checkpoint's config cannot be read ({error}). {NAME_A_CONFIG}") from error


def is_plain(value: Any) -> bool:
    """Whether nothing in ``value`` is :class:`Opaque`."""
    if isinstance(value, Mapping):
        return all(map(is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return not isinstance(value, Opaque)


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) if name in _NAMED_NUMBERS:
            return _NAMED_NUMBERS[name]
        case ast.UnaryOp(ast.USub(), operand) if isinstance(number := _value(operand), int | float):
            return -number
        case ast.List(items):
            return [_value(item) for item in items]
        case ast.Tuple(items):
            return tuple(_value(item) for item in items)
        case ast.Dict(keys, values) if all(keys):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
        # MMEngine writes this where a key is no identifier.
        case ast.Call(ast.Name("dict"), [ast.Dict() as entries], []):
            return _value(entries)
        case ast.Call(ast.Name("dict"), [], keywords) if all(keyword.arg for keyword in keywords):
            return {keyword.arg: _value(keyword.value) for keyword in keywords}
    return Opaque()
