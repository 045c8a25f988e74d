"""Loading JSON and YAML as mappings, lists and the very text that was typed."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from bilt_mm.hierarchy.limits import MAX_DEPTH, MAX_LEAVES
from bilt_mm.hierarchy.readers.source import Source

# A level of the tree takes a list and a mapping at most.
_MAX_NESTING = 2 * MAX_DEPTH + 4
_TOO_DEEP = f"The nesting is deeper than the limit of {MAX_DEPTH} levels."
_VALUE = re.compile(r"\S")
_PLAIN_TAGS = {None, "!", *(f"tag:yaml.org,2002:{tag}" for tag in ("str", "int", "float", "map", "seq"))}


def load_json(source: Source) -> Any:
    """The file's value, or the list of its values if it is JSON Lines."""

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return _without_repeats(source, pairs, [None] * len(pairs))

    decoder = json.JSONDecoder(object_pairs_hook=mapping, parse_int=str, parse_float=str, parse_constant=str)
    text, at, documents = source.text, 0, []
    try:
        while start := _VALUE.search(text, at):
            document, at = decoder.raw_decode(text, start.start())
            documents.append(document)
        return documents if len(documents) > 1 else next(iter(documents), {})
    except json.JSONDecodeError as error:
        raise source.error(f"This is not valid JSON: {error.msg} (column {error.colno}).", error.lineno) from None
    except RecursionError:
        raise source.error(_TOO_DEEP) from None


def load_yaml(source: Source) -> Any:
    try:
        return _compose(source)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise source.error(f"This is not valid YAML: {problem}.", mark.line + 1 if mark else None) from None


@dataclass
class _Open:
    """A list or mapping whose end is still to come; a mapping's keys and values alternate."""

    anchor: str | None = None
    items: list[Any] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    size: int = 1


def _compose(source: Source) -> Any:
    """Built from the parser's events, since PyYAML's own loaders recurse without bound and retype names."""
    stack = [_Open()]
    anchors: dict[str | None, tuple[Any, int]] = {}
    expanded = 0
    value: Any
    events: Iterator[Any] = yaml.parse(source.text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    for event in events:
        line = event.start_mark.line + 1
        if (tag := getattr(event, "tag", None)) not in _PLAIN_TAGS:
            raise source.error(f"The tag {tag!r} is not read: a tree holds only names.", line)
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append(_Open(event.anchor))
            if len(stack) > _MAX_NESTING:
                raise source.error(_TOO_DEEP, line)
            continue
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.value in ("", "~", "null", "Null", "NULL")
            value, size, anchor = _Null(event.value) if is_null else event.value, 1, event.anchor
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise source.error(f"The alias *{event.anchor} is undefined, or forms a cycle.", line)
            (value, size), anchor = anchors[event.anchor], None
            expanded += size
            if expanded > MAX_LEAVES:
                raise source.error(f"Aliases expand past the limit of {MAX_LEAVES:,} items.", line)
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            value = _mapping(source, closed) if isinstance(event, yaml.MappingEndEvent) else closed.items
            size, anchor = closed.size, closed.anchor
        else:
            continue
        if anchor:
            anchors[anchor] = value, size
        stack[-1].items.append(value)
        stack[-1].lines.append(line)
        stack[-1].size += size
    documents = [document for document in stack[0].items if not isinstance(document, _Null)]
    if len(documents) > 1:
        raise source.error("The file holds several documents. Remove the '---' between them.")
    return documents[0] if documents else {}


class _Null(str):
    """A bare ``null``: nothing as a mapping's value, a name anywhere else."""


def _mapping(source: Source, closed: _Open) -> dict[str, Any]:
    keys, lines = closed.items[::2], closed.lines[::2]
    for key, line in zip(keys, lines, strict=True):
        if not isinstance(key, str) or key == "<<":
            raise source.error("A key must be a name: lists, mappings and '<<' merges are not read.", line)
    values = [None if isinstance(value, _Null) else value for value in closed.items[1::2]]
    return _without_repeats(source, list(zip(keys, values, strict=True)), list(lines))


def _without_repeats(source: Source, pairs: list[tuple[str, Any]], lines: list[int | None]) -> dict[str, Any]:
    mapping = {}
    for (key, value), line in zip(pairs, lines, strict=True):
        if key in mapping:
            raise source.error(f"The key {key!r} occurs twice in one mapping. Merge the two, or rename one.", line)
        mapping[key] = value
    return mapping
