"""The file or folder being read: its text, and errors that point into it."""

import importlib
import os
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import ModuleType

from bilt_mm.errors import HierarchyError
from bilt_mm.hierarchy.limits import MAX_DEPTH, MAX_FILE_BYTES, MAX_LEAVES, MAX_NODES
from bilt_mm.hierarchy.matching import bare
from bilt_mm.hierarchy.readers.doubts import Doubt, Options
from bilt_mm.hierarchy.readers.workbook import sheet_rows
from bilt_mm.hierarchy.tree import Hierarchy, NodePath

_REFUSED_SUFFIXES = {
    (".pkl", ".pickle", ".pt", ".pth", ".npy", ".npz"): (
        "Pickles and other binary dumps are never loaded, since loading one can run code. Save the tree as a "
        "table, an edge list or JSON."
    ),
    (".xls", ".ods", ".numbers"): "This kind of workbook is not read. Save it as .xlsx or as CSV (UTF-8).",
    (".gz", ".xz", ".bz2", ".zip", ".tar"): "Archives are not read. Unpack it first.",
}
# "#1" may be a name and "#,group,class" a header. Backticks fence text copied from Markdown.
COMMENT = re.compile(r"\s*(#(?![\d,;\t]|N/A)|```)")
_BLOCK_SIZE = 2**20
# What errors="surrogateescape" makes of a byte that it cannot decode, and what UTF-16 looks like as UTF-8.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


class Source:
    """A file or folder that exists.

    Attributes:
        notes: What the readers decided, by topic, for the user to check.
        is_trial: The reading is only being tried, so it does not warn.
    """

    def __init__(self, path: str | os.PathLike[str], encoding: str, sheet: str | None = None) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise HierarchyError(f"{path!r} is not the name of a file or folder.")
        self.path = Path(os.path.expanduser(path))
        self.suffix = self.path.suffix.lower()
        self.encoding = encoding
        self.sheet = sheet
        self.is_workbook = self.suffix in (".xlsx", ".xlsm")
        self.notes: dict[str, str] = {}
        self.is_trial = False
        if not (os.path.isfile(self.path) or os.path.isdir(self.path)):
            where = "" if self.path.is_absolute() else f" Relative paths start at {Path.cwd()}."
            raise self.error(f"There is no such file or folder.{where}")

    def error(self, message: str, line: int | None = None) -> HierarchyError:
        return HierarchyError(f"{self.path}{f', line {line}' if line and line > 0 else ''}: {message}")

    def doubt(self, message: str, choices: Sequence[Options], line: int | None = None, remedy: str = "") -> Doubt:
        """An error that one of ``choices`` would settle. They are tried before the user is offered them."""
        return Doubt(str(self.error(message, line)), choices, remedy)

    def warn(self, message: str, line: int | None = None) -> None:
        if not self.is_trial:
            warnings.warn(str(self.error(message, line)), stacklevel=2)

    def library(self, name: str) -> ModuleType:
        """A package that only this kind of file needs, and that an install without dependencies lacks."""
        try:
            return importlib.import_module(name)
        except ImportError:
            raise self.error(f"Reading this file needs the package {name}: pip install {name}") from None

    def stream(self) -> Iterator[str]:
        """The lines one by one, in bounded memory."""
        for block in self._blocks():
            # Not splitlines(), which also breaks at characters that editors show inside a line.
            yield from block.rstrip("\x1a").removesuffix("\n").split("\n")

    def stream_sheet(self) -> Iterator[tuple[int, list[str]]]:
        """A workbook's rows one by one, with their numbers."""
        self._check_file()
        for number, cells in sheet_rows(self):
            yield number, [] if COMMENT.match("\t".join(cells)) else list(map(_visible, cells))

    @cached_property
    def sheet_cells(self) -> list[tuple[int, list[str]]]:
        return list(self.stream_sheet())

    @cached_property
    def text(self) -> str:
        """The decoded file, every line end a newline. A sheet's cells are separated by tabs."""
        return "".join(self._blocks())

    def _blocks(self) -> Iterator[str]:
        """Whole lines, many at a time."""
        if self.is_workbook:
            yield "\n".join("\t".join(cells) for _, cells in self.sheet_cells)
            return
        self._check_file()
        problem = (
            f"This is not {self.encoding} text. Save it as UTF-8, or name its encoding: encoding='cp1252' for "
            "Excel's CSV in western Europe, encoding='utf-16' for its Unicode text."
        )
        line = 1
        try:
            with self.path.open(encoding=self.encoding, errors="surrogateescape") as file:
                while block := file.read(_BLOCK_SIZE) + file.readline():
                    if fault := _NOT_TEXT.search(block):
                        raise self.error(problem, line + block.count("\n", 0, fault.start()))
                    line += block.count("\n")
                    yield _visible(block)
        except UnicodeError:
            raise self.error(problem) from None
        except (LookupError, TypeError):
            raise self.error(f"encoding={self.encoding!r} is not a known text encoding.") from None
        except OSError as error:
            raise self.error(f"It cannot be read as a file: {error.strerror}.") from None

    def _check_file(self) -> None:
        for suffixes, message in _REFUSED_SUFFIXES.items():
            if self.suffix in suffixes:
                raise self.error(message)
        if self.path.stat().st_size > MAX_FILE_BYTES:
            raise self.error(f"The file is larger than the limit of {MAX_FILE_BYTES:,} bytes.")

    @cached_property
    def raw_lines(self) -> list[str]:
        if self.text.count("\n") > MAX_NODES:
            raise self.error(f"The file has more than {MAX_NODES:,} lines, which is the limit.")
        return self.text.rstrip("\x1a").split("\n")

    @cached_property
    def lines(self) -> dict[int, str]:
        """The stripped lines by number, without empty lines and comments."""
        stripped = enumerate(map(str.strip, self.raw_lines), start=1)
        return {number: line for number, line in stripped if line and not COMMENT.match(line)}

    def check_leaves(self, paths: Collection[NodePath]) -> None:
        """Refuse too many leaves before any time goes into building the tree."""
        if len(paths) > MAX_LEAVES:
            inner = {path[:depth] for path in paths for depth in range(1, len(path))}
            if len(set(paths) - inner) > MAX_LEAVES:
                raise self.error(f"The tree has more than {MAX_LEAVES:,} leaves, which is the limit.")

    def tree(
        self,
        paths: Mapping[NodePath, int | None],
        aliases: Mapping[NodePath, Sequence[str]] | None = None,
        level_names: Sequence[str] | None = None,
    ) -> Hierarchy:
        """The tree of these paths, each given with its line where it has one."""
        for path, line in paths.items():
            if len(path) > MAX_DEPTH:
                raise self.error(f"A path has {len(path):,} levels; the limit is {MAX_DEPTH}.", line)
        self.check_leaves(paths)
        try:
            tree = Hierarchy.from_paths(paths, aliases=aliases, level_names=level_names)
        except HierarchyError as error:
            raise self.error(str(error)) from None
        self._warn_of_split_group(tree, paths)
        return tree

    def _warn_of_split_group(self, tree: Hierarchy, paths: Mapping[NodePath, int | None]) -> None:
        """A group that is typed in two ways becomes two, which changes the distances between its classes."""
        first: dict[tuple[int, str], int] = {}
        for node in range(tree.num_classes, tree.root):
            twin = first.setdefault((tree.parents[node], bare(tree.names[node])), node)
            if twin != node:
                group = tree.path(node)
                self.warn(
                    f"{tree.names[node]!r} and {tree.names[twin]!r} are read as two groups. If they are one, spell "
                    "them alike.",
                    next((line for path, line in paths.items() if path[: len(group)] == group), None),
                )
                return


def _visible(text: str) -> str:
    """Differences that nobody can see would split one group into two."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text.replace("\ufeff", "").replace("\u200b", "").replace("\xa0", " "))


def natural_order(name: str) -> tuple[str, str]:
    """A sort key under which 2 comes before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name
