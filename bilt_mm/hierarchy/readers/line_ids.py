"""Telling the id that starts or ends each line from a number that is part of a name."""

import re

from bilt_mm.hierarchy.readers import values
from bilt_mm.hierarchy.readers.source import Source

# Google's product taxonomy also comes as "3237 - Animals & Pet Supplies > Live Animals".
DASHED_ID = re.compile(r"(?P<id>\d+) - (?P<text>.+)")
_LEADING_ID = re.compile(r"\[?(?P<id>\d+|[a-z]\d{5,})(?P<gap>\s*[:=]\s*|[.)\]]?\s+)(?P<text>[^\s:>=→›»-].*)")
_TRAILING_ID = re.compile(r"(?P<text>.*?[^\s:>→›»])(?P<gap>:\s*|\s+)(?P<id>\d+)")
# Fewer names than this can count from 1 by chance: "Lumia 1", "Fairphone 2", "Pixel 3".
_MANY_LINES = 5


def split_ids(lines: dict[int, str], numbered: bool | None = None) -> tuple[dict[int, str], dict[int, str]]:
    """Each line's id, if all have one of their own, and the rest of each line. ``numbered`` is the user's word."""
    for pattern in () if numbered is False else (DASHED_ID, _LEADING_ID, _TRAILING_ID):
        if not all(map(pattern.fullmatch, lines.values())):
            continue
        matches = {number: match for number, line in lines.items() if (match := pattern.fullmatch(line))}
        ids, texts = ({number: match[part] for number, match in matches.items()} for part in ("id", "text"))
        if len(set(ids.values())) == len(set(lines.values())) and (
            numbered or pattern is DASHED_ID or _are_evident(list(matches.values()))
        ):
            return ids, texts
    return {}, lines


def warn_of_numbers(source: Source, lines: dict[int, str]) -> None:
    """For lines that are read whole, though each has another number and would be another name without it."""
    ids, texts = split_ids(lines, numbered=True)
    if len(set(texts.values())) == len(ids) > 1 and not values.are_numbers(texts.values()):
        source.warn(
            f"The number in {next(iter(lines.values()))[:200]!r} is read as part of the name. If each line's number "
            "is its id, give numbered=True; numbered=False silences this."
        )


def _are_evident(matches: list[re.Match[str]]) -> bool:
    ids, texts = [match["id"] for match in matches], {match["text"] for match in matches}
    if not 1 < len(texts) > 2 / 3 * len(set(ids)) or all(text.split()[0].isdecimal() for text in texts):
        return False
    if values.are_codes(ids) or all(match["gap"].strip(" ") for match in matches):
        return True
    # "A/size 0", "A/size 1" and "B/size 2" end alike.
    if not values.are_indices(ids) or len({re.split(r"[\s/]", text)[-1] for text in texts}) == 1:
        return False
    numbers = list(map(int, dict.fromkeys(ids)))
    counting = list(range(1, len(numbers) + 1))
    in_turn = numbers == counting and matches[0].re is _LEADING_ID
    return 0 in numbers or in_turn or (sorted(numbers) == counting and len(numbers) >= _MANY_LINES)
