"""All pictures under the user's folders, and finding the one that a row of a table names."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from bilt_mm.errors import InputError
from bilt_mm.photos.decoding import picture_suffixes
from bilt_mm.photos.listing import FolderPath, common_start, picture_names

_ADDRESS = re.compile(r"\w+://|/data/(local-files|upload)/")
_FEW = 8


class Folder(NamedTuple):
    """One that holds pictures: the user's folder that it lies in, its path from there, and its rows of the index."""

    root: Path
    path: FolderPath
    rows: slice


class Fit(IntEnum):
    """How many of the folders in a name are those that the picture lies in."""

    NONE = 0
    SOME = 1
    ALL = 2


class Match(NamedTuple):
    """The pictures that a name fits.

    Attributes:
        rows: Their rows of the index.
        names_root: How well the name fits from the user's folder upwards; None if it starts below that.
    """

    rows: list[int]
    names_root: Fit | None = None


class PictureIndex:
    """The pictures under some folders. One that lies under two of them belongs to the inner one.

    Attributes:
        roots: The folders, each once.
        files: The pictures' paths, folder by folder, in sorted order.
        folders: The folders that hold them.
        others: The number of other files, by suffix.
    """

    def __init__(self, roots: Sequence[str | os.PathLike[str]]) -> None:
        real: dict[Path, Path] = {}
        for root in (Path(root).expanduser() for root in roots):
            if not root.is_dir():
                raise InputError(f"{root} is not a folder.")
            real.setdefault(root.resolve(), root)
        self.roots = list(real.values())
        self.files: list[str] = []
        self.folders: list[Folder] = []
        self.others: Counter[str] = Counter()
        for own, root in real.items():
            within = [other.relative_to(own).parts for other in real if own in other.parents]
            for path, names in picture_names(root, self.others):
                if not any(path[: len(inner)] == inner for inner in within):
                    start, first = os.path.join(root.joinpath(*path), "").removeprefix(f".{os.sep}"), len(self.files)
                    self.files += [start + name for name in names]
                    self.folders.append(Folder(root, path, slice(first, len(self.files))))
        self._prepare()

    @classmethod
    def of_files(cls, files: Iterable[str]) -> "PictureIndex":
        """Of these alone, which need not be at hand. Their root is the folder that holds them all."""
        index, by_folder = cls([]), defaultdict(list)
        for file in dict.fromkeys(files):
            by_folder[os.path.dirname(file.replace("\\", "/"))].append(file)
        paths = {folder: Path(os.path.abspath(folder)).parts for folder in by_folder}
        top = common_start(paths.values())
        index.roots = [Path(*top)]
        for folder, own in by_folder.items():
            first = len(index.files)
            index.files += own
            index.folders.append(Folder(index.roots[0], paths[folder][len(top) :], slice(first, len(index.files))))
        index._prepare()
        # Cameras repeat each other's names, and nothing else shows that a list is of another folder.
        index._has_loose_pictures = False
        return index

    def _prepare(self) -> None:
        self._folder_of = [at for at, (*_, rows) in enumerate(self.folders) for _ in range(rows.start, rows.stop)]
        self._names_above = [_names(os.path.abspath(root.joinpath(*path))) for root, path, _ in self.folders]
        self._has_loose_pictures = any(not folder.path for folder in self.folders)
        self._by_ending: dict[int, dict[str, int | list[int]]] = {}

    def folder_of(self, row: int) -> Folder:
        """The folder that holds a picture."""
        return self.folders[self._folder_of[row]]

    def find(self, name: str, near: Sequence[str] = ()) -> Match:
        """The pictures that a name fits, in any case and with or without its suffix.

        The name's folders must be the last ones of the picture's path. They may also start otherwise, as on another
        computer, if they end in the picture's whole path from the user's folder. Of several pictures, those are
        preferred that lie in one of the folders ``near``.
        """
        match = self._find(name, near)
        if not match.rows and _ADDRESS.match(name):
            # Label Studio serves a local file as ...?d=PATH, and puts a mark before the name of an uploaded one.
            path = unquote(name.partition("?d=")[2] or name.partition("?")[0])
            match = self._find(re.sub(r".*/data/upload/\d+/([0-9a-f]{8}-)?", "", "/" + path), near)
        return match

    def match_all(self, names: Sequence[str], error: Callable[[str], Exception]) -> dict[str, int]:
        """For each picture that one of the ``names`` means, that name's position.

        A list of all cameras may be given with one camera's folder. Its names then fit better than the others'.
        """
        matches = [self.find(name) for name in names]
        best = max((match.names_root for match in matches if match.names_root is not None), default=None)
        places: dict[str, int] = {}
        for at, (name, match) in enumerate(zip(names, matches, strict=True)):
            if match.rows and match.names_root in (None, best):
                first, *others = (self.files[row] for row in match.rows)
                if others:
                    raise error(f"{name!r} could be {first} or {others[0]}. Take one folder at a time.")
                if places.setdefault(first, at) != at:
                    raise error(
                        f"{first} could be {names[places[first]]!r} or {name!r}. Put it into a folder of that name."
                    )
        return places

    def _find(self, name: str, near: Sequence[str]) -> Match:
        *folders, last = _names(name) or [""]
        stem, suffix = _split_suffix(last)
        rows = self._look_up([*folders[-1:], stem])
        # Many cameras have a folder of the same name.
        for depth in range(2, len(folders) + 1):
            if len(rows) <= _FEW or not (fewer := self._look_up([*folders[-depth:], stem])):
                break
            rows = fewer
        if folders and not rows and self._has_loose_pictures:
            rows = [row for row in self._look_up([stem]) if not self.folder_of(row).path]
        fits = {}
        for row in rows:
            if not suffix or _split_suffix(self.files[row].lower())[1] == suffix:
                agreeing = _common_ending(folders, self._names_above[self._folder_of[row]])
                if agreeing >= min(len(folders), len(self.folder_of(row).path)):
                    fits[row] = agreeing
        if not fits:
            return Match([])
        agreeing = max(fits.values())
        rows = [row for row in fits if fits[row] == agreeing]
        if len(rows) > 1:
            rows = [row for row in rows if name.endswith(os.path.basename(self.files[row]))] or rows
            for wanted in map(_plain, near):
                rows = [row for row in rows if wanted in self._names_above[self._folder_of[row]]] or rows
            rows = [row for row in rows if folders and len(self.folder_of(row).path) == len(folders)] or rows
        depth = len(self.folder_of(rows[0]).path)
        if len(folders) <= depth:
            return Match(rows)
        return Match(rows, Fit.ALL if agreeing == len(folders) else Fit.SOME if agreeing > depth else Fit.NONE)

    def _look_up(self, ending: list[str]) -> list[int]:
        """The pictures whose paths end in these names, the last without its suffix."""
        if len(ending) not in self._by_ending:
            index = self._by_ending[len(ending)] = {}
            for folder, above in zip(self.folders, self._names_above, strict=True):
                start = "".join(f"{name}/" for name in above[max(0, len(above) + 1 - len(ending)) :])
                for row in range(folder.rows.start, folder.rows.stop):
                    key = start + _split_suffix(_names(self.files[row])[-1])[0]
                    # Nearly all are unique, and a list for each would take most of the memory.
                    known = index.setdefault(key, row)
                    if isinstance(known, list):
                        known.append(row)
                    elif known != row:
                        index[key] = [known, row]
        found = self._by_ending[len(ending)].get("/".join(ending), [])
        return found if isinstance(found, list) else [found]


def has_picture_suffix(name: str) -> bool:
    """Whether a name ends as a picture's does."""
    return bool(_split_suffix(name.lower())[1])


def _plain(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ").lower()


def _names(path: str) -> list[str]:
    return [name for name in _plain(path).replace("\\", "/").split("/") if name not in ("", ".", "..")]


def _split_suffix(name: str) -> tuple[str, str]:
    """A name, and apart from it its suffix, if that is a picture's."""
    stem, dot, suffix = name.rpartition(".")
    return (stem, suffix.replace("jpeg", "jpg")) if dot + suffix in picture_suffixes() else (name, "")


def _common_ending(first: list[str], second: list[str]) -> int:
    count = 0
    while count < min(len(first), len(second)) and first[-1 - count] == second[-1 - count]:
        count += 1
    return count
