"""Finding the picture that a row of a table names."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path

from bilt_mm.photos.decoding import picture_suffixes
from bilt_mm.photos.listing import picture_names


class PictureIndex:
    """The pictures under a folder, found by a name with or without folders or suffix, in any case.

    Attributes:
        names: Their paths from the folder, with slashes, in sorted order.
    """

    def __init__(self, root: Path) -> None:
        self.names = [f"{folder}{name}" for folder, names in picture_names(root) for name in names]
        self._by_ending: dict[int, dict[str, int | list[int]]] = {}

    def find(self, name: str, within: tuple[str, ...] = ()) -> list[int]:
        """The pictures that fit ``name``. Of several, those in one of the folders ``within`` are preferred."""
        typed = name.replace("\\", "/").removeprefix("./")
        key, suffix = _key(typed)
        for found in self._candidates(key):
            found = [at for at in found if not suffix or _same_kind(self.names[at], suffix)]
            if len(found) > 1:
                exact = [at for at in found if typed.endswith(self.names[at].rpartition("/")[2])] or found
                whole = [at for at in exact if _key(self.names[at])[0] == key and "/" in key]
                near = ([at for at in exact if f"/{folder}/" in f"/{self.names[at]}"] for folder in within)
                return whole or next(filter(None, near), exact)
            if found:
                return found
        return []

    def _candidates(self, key: str) -> Iterator[list[int]]:
        """Those whose path ends in the key, and then those whose whole path the key ends in."""
        yield self._look_up(key.count("/") + 1, key)
        while "/" in key:
            key = key.partition("/")[2]
            yield self._look_up(0, key)

    def _look_up(self, parts: int, key: str) -> list[int]:
        """By the last so many parts of the path, or for 0 by all of it."""
        if parts not in self._by_ending:
            index = self._by_ending[parts] = {}
            for at, name in enumerate(self.names):
                ending = _key("/".join(name.split("/")[-parts:]))[0]
                # Nearly all are unique, and a list for each would take most of the memory.
                known = index.setdefault(ending, at)
                if isinstance(known, list):
                    known.append(at)
                elif known != at:
                    index[ending] = [known, at]
        found = self._by_ending[parts].get(key, [])
        return found if isinstance(found, list) else [found]


def has_picture_suffix(name: str) -> bool:
    """Whether a name ends as a picture's does."""
    return bool(_key(name)[1])


def _key(path: str) -> tuple[str, str]:
    """A path in one case and Unicode form, and apart from it its suffix, if that is a picture's."""
    plain = path.lower() if path.isascii() else unicodedata.normalize("NFC", path).lower()
    stem, dot, suffix = plain.rpartition(".")
    return (stem, dot + suffix) if dot + suffix in picture_suffixes() else (plain, "")


def _same_kind(name: str, suffix: str) -> bool:
    return name.lower().endswith((".jpg", ".jpeg") if suffix in (".jpg", ".jpeg") else suffix)
