"""Texts that hold a whole path, and the mark between its names."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice

from bilt_mm.hierarchy.readers.doubts import Options
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.readers.values import CODE, NUMBER, mostly

ARROWS = ("->", "=>", ">>", " > ", ">", "→", "›", "»", "::")
SLASHES = ("/", "\\")
JOINERS = ("___", "__", ":", "|", ";")
SEPARATORS = (*ARROWS, *SLASHES, *JOINERS)
# These are mostly found within names, so they separate only where the user or a heading says so.
NAME_MARKS = (": ", " - ", ".")
_SAMPLED = 1000


def held_mark(texts: Iterable[str], marks: Iterable[str] = SEPARATORS, shared: bool = False) -> str | None:
    """The mark that most texts hold. With ``shared``, some must also start alike, but not all lie in one group."""
    first = list(islice(dict.fromkeys(filter(None, texts)), _SAMPLED))
    # "3/4" and "16:9" are names.
    worded = [text for text in first if not (NUMBER.fullmatch(text) or CODE.fullmatch(text))]
    for mark in marks:
        held = [text.strip(mark) for text in worded if mark in text.strip(mark) and not (mark == ":" and ": " in text)]
        starts, groups = {text.partition(mark)[0] for text in held}, {text.rpartition(mark)[0] for text in held}
        if 2 * len(held) > len(first) and (not shared or (len(groups) > 1 and len(starts) < len(held))):
            # With spaces around it everywhere, ">" may also be part of a name.
            return ">" if mark == " > " and any(re.search(r"\S>", text) for text in held) else mark
    return None


def evident_separator(source: Source, texts: Collection[str], marks: Collection[str], bare: bool = False) -> str | None:
    """The mark that makes paths of the texts, if one does. ``bare`` says that the file lists nothing but them."""
    shared = held_mark(texts, marks, shared=True)
    mark = shared or held_mark(texts, [mark for mark in marks if mark not in NAME_MARKS])
    if mark is None or mark in ARROWS:
        return mark
    # A bare list of "Pear__scab" and the like serves well as a flat tree, which is not for a guess to change.
    if not shared or (bare and mark in JOINERS) or (mark in SLASHES and stray_slash(texts, mark)):
        raise source.doubt(
            f"In {stray_slash(texts, mark) or next(text for text in texts if mark in text)!r}, {mark!r} could "
            "separate ranks or be part of a name.",
            readings(texts, mark),
            remedy="If none fits, write ' > ' between the ranks.",
        )
    return mark


def stray_slash(texts: Iterable[str], mark: str) -> str | None:
    """A path in which a slash may belong to a name, as in ``Tops/T-shirt/top``. Paths of one depth have none."""
    paths = {split_path(text, mark): text for text in texts if text}
    if len({*map(len, paths)}) < 2:
        return None
    usual = _usual_depth(paths)
    members = Counter(node[:-1] for node in {path[:depth] for path in paths for depth in range(2, len(path) + 1)})
    has_words = mostly(re.compile(r"[^/\\]{3}").search, paths.values())
    for path, text in paths.items():
        # A name that is cut in two makes a group of one member, or leaves a letter: "F/A-18", "km/h".
        is_lone = len(path) > usual and any(members[path[:depth]] == 1 for depth in range(1, len(path)))
        if is_lone or (has_words and len(path) > 1 and any(len(name) == 1 and name.isalpha() for name in path)):
            return text
    return None


def readings(texts: Iterable[str], mark: str) -> list[Options]:
    """Split no deeper than most paths go, at every mark, or not at all."""
    depths = [split_path(text, mark) for text in texts if text]
    usual = _usual_depth(depths)
    capped = [{"separator": mark, "max_levels": usual}] if 1 < usual < max(map(len, depths)) else []
    return [*capped, {"separator": mark}, {"separator": False}]


def split_path(text: str, separator: str, max_levels: int | None = None) -> tuple[str, ...]:
    text = text.removeprefix(f".{separator}").removeprefix(separator).removesuffix(separator.rstrip())
    return tuple(map(str.strip, text.split(separator, (max_levels or 0) - 1)))


def _usual_depth(paths: Iterable[tuple[str, ...]]) -> int:
    depths = Counter(map(len, paths))
    return max(sorted(depths), key=depths.__getitem__)
