"""What the values of a column or a level say about it."""

import re
from collections.abc import Callable, Collection, Iterable
from itertools import islice
from typing import Any

# WordNet's and Freebase's ids, and UUIDs. "A320" is a name.
CODE = re.compile(
    r"[a-z]{1,3}[_:-]?\d{3,}|[A-Za-z]{1,3}[_:-]?(0\d\d|\d{4,})|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|/\w/(?=\w*\d)\w+"
)
NUMBER = re.compile(r"[-+]?\d[\d.,:/ -]*%?")
# What machines number their records by. A class may be called so too, but seldom.
SERIAL = re.compile(r"(?=.*[A-Za-z])\S*(\d{4}|[_-]\d{3})\S*|\d{5,}|(?=.*\d)[\da-f]{10,}")
# A file's name, or what cameras and data sets call a picture.
PICTURE = re.compile(
    r".*\.(jpe?g|jfif|jp2|png|bmp|gif|tiff?|webp|avif|p[gp]m|heic|dcm)\b.*"
    r"|(.*/)?((img|image|photo|pic|frame|dsc[fn]?|test)[_-]?\d{3}|(img|image|train)_\d)\S*",
    re.IGNORECASE,
)
# Dates, times, links, colours, and numbers too exact to be a size or a version.
MEASURE = re.compile(
    r"\d{4}-\d\d-\d\d|\d\d[./]\d\d[./]\d{4}|.*\d:\d\d:\d\d.*|\w+://.*|#[\da-fA-F]{6}|-?0\.\d\d+|-?\d+\.\d{4,}"
)
SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_INDEX = re.compile(r"\d{1,9}(\.0+)?")
_SAMPLED = 1000


def mostly(test: Callable[[Any], object], values: Iterable[object]) -> bool:
    """Whether more than half of the first values that are not blank pass the test."""
    first = list(islice(filter(None, values), _SAMPLED))
    return 2 * sum(map(bool, map(test, first))) > len(first)


def are_codes(values: Collection[str]) -> bool:
    return any(values) and all(map(CODE.fullmatch, filter(None, values)))


def are_ids(values: Collection[str]) -> bool:
    return any(values) and all(value.isdecimal() or CODE.fullmatch(value) for value in values if value)


def are_serial(values: Collection[str]) -> bool:
    return len(set(values)) > 2 and all(map(SERIAL.fullmatch, values))


def are_splits(values: Collection[str]) -> bool:
    """One alone may be a class, as "train" is."""
    return len(names := {value.casefold() for value in values}) <= 3 and len(names & SPLITS) > 1


def are_numbers(values: Collection[str]) -> bool:
    return any(values) and all(map(NUMBER.fullmatch, filter(None, values)))


def are_indices(values: Collection[str]) -> bool:
    """Whether the values count from 0 or 1, in any order and with few gaps."""
    if not values or not all(map(_INDEX.fullmatch, values)):
        return False
    numbers = {int(without_point(value)) for value in values}
    return min(numbers) <= 1 and max(numbers) <= 2 * len(numbers)


def without_point(text: str) -> str:
    """Data frames write the id 3 as 3.0 once its column has had a gap."""
    return text.partition(".")[0] if _INDEX.fullmatch(text) else text
