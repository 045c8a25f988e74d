"""What the values of a column or a level say about it."""

import re
from collections.abc import Callable, Collection, Iterable
from itertools import islice

ARROWS = ("->", "=>", ">>", " > ", ">", "→", "›", "»", "::")
SLASHES = ("/", "\\")
JOINERS = ("___", "__", ":", "|", ";")
SEPARATORS = (*ARROWS, *SLASHES, *JOINERS)
# These are also found within names, so they separate only where the user says so.
NAME_MARKS = (" - ", ".")

ID = re.compile(r"\d+|[A-Za-z]{1,3}[_:-]?\d{3,}|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|/[a-z]/\w+")
"""A number, a code such as WordNet's or Freebase's, or a UUID."""
PICTURE = re.compile(r".*\.(jpe?g|png|bmp|gif|tiff?|webp|p[gp]m|heic)\b.*", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d[\d.,:/ -]*%?")
_INDEX = re.compile(r"\d{1,9}(\.0+)?")
_SAMPLED = 1000


def mostly(test: Callable[[str], object], values: Iterable[str]) -> bool:
    """Whether more than half of the first values that are not blank pass the test."""
    first = list(islice(filter(None, values), _SAMPLED))
    return 2 * sum(map(bool, map(test, first))) > len(first)


def are_ids(values: Collection[str]) -> bool:
    return any(values) and all(map(ID.fullmatch, filter(None, values)))


def are_numbers(values: Collection[str]) -> bool:
    return any(values) and all(map(_NUMBER.fullmatch, filter(None, values)))


def are_indices(values: Collection[str]) -> bool:
    """Whether the values count from 0 or 1, in any order and with few gaps."""
    if not values or not all(map(_INDEX.fullmatch, values)):
        return False
    numbers = {int(without_point(value)) for value in values}
    return min(numbers) <= 1 and max(numbers) <= 2 * len(numbers)


def without_point(text: str) -> str:
    """Data frames write the id 3 as 3.0 once its column has had a gap."""
    return text.partition(".")[0] if _INDEX.fullmatch(text) else text


def path_separator(values: Iterable[str], marks: Iterable[str] = SEPARATORS) -> str | None:
    """The mark that makes paths of the values: most hold it, and some start alike, but not all."""
    first = list(islice(dict.fromkeys(filter(None, values)), _SAMPLED))
    for mark in marks:
        held = [value.strip(mark) for value in first if mark in value.strip(mark) and not ID.fullmatch(value)]
        groups = {value.rpartition(mark)[0] for value in held}
        if 2 * len(held) > len(first) and len(groups) > 1 and len({v.partition(mark)[0] for v in held}) < len(held):
            # With spaces around it everywhere, ">" may also be part of a name.
            return ">" if mark == " > " and any(re.search(r"\S>", value) for value in held) else mark
    return None


def split_path(text: str, separator: str) -> tuple[str, ...]:
    text = text.removeprefix(f".{separator}").removeprefix(separator).removesuffix(separator.rstrip())
    return tuple(map(str.strip, text.split(separator)))
