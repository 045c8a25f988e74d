"""Finding and replacing things in a config, which is nested dicts and lists."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

TREE_KEYS = ("hierarchy", "taxonomy")
"""The keys whose values name a tree."""


def sections(config: Any) -> Iterator[Any]:
    """Every dict within a config, itself included. Trees written out in it are not entered."""
    if isinstance(config, Mapping):
        yield config
        children = [value for key, value in config.items() if key not in TREE_KEYS]
    else:
        children = list(config) if isinstance(config, list | tuple) else []
    for child in children:
        yield from sections(child)


def tree_specs(config: Any) -> list[Any]:
    """Every ``hierarchy`` within a config, as it is given."""
    return [section["hierarchy"] for section in sections(config) if section.get("hierarchy") is not None]


def with_values(config: Any, readers: Mapping[str, Callable[[Any], Any]]) -> Any:
    """A copy of a config, in which the value of each key of ``readers`` is what its reader makes of it."""
    if isinstance(config, dict):
        return type(config)(
            {
                key: readers[key](value) if key in readers else with_values(value, readers)
                for key, value in config.items()
            }
        )
    if type(config) in (list, tuple):
        return type(config)(with_values(item, readers) for item in config)
    return config


def type_name(config: Mapping[str, Any]) -> str:
    """The class that a config names, without its scope or module."""
    kind = config.get("type", "")
    return getattr(kind, "__name__", str(kind)).rpartition(".")[2]
