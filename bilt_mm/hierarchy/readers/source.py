"""The file or folder being read: its text, and errors that point into it."""

import os
import re
import unicodedata
import warnings
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from bilt_mm.errors import HierarchyError
from bilt_mm.hierarchy.limits import MAX_DEPTH, MAX_FILE_BYTES, MAX_LEAVES, MAX_NODES
from bilt_mm.hierarchy.matching import bare
from bilt_mm.hierarchy.tree import Hierarchy, NodePath

_REFUSED_SUFFIXES = {
    (".pkl", ".pickle", ".pt", ".pth", ".npy", ".npz"): (
        "Pickles and other binary dumps are never loaded, since loading one can run code. Save the tree as a "
        "table, an edge list or JSON."
    ),
    (".xlsx", ".xlsm", ".xls", ".ods", ".numbers"): "Workbooks are not read. Save the sheet as CSV (UTF-8).",
    (".gz", ".xz", ".bz2", ".zip", ".tar"): "Archives are not read. Unpack it first.",
}
# "#1" may be a name and "#,group,class" a header. Backticks fence text copied from Markdown.
COMMENT = re.compile(r"\s*(#(?![\d,;\t]|N/A)|```)")


class Source:
    """A file or folder that exists."""

    def __init__(self, path: str | os.PathLike[str], encoding: str) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise HierarchyError(f"{path!r} is not the name of a file or folder.")
        self.path = Path(os.path.expanduser(path))
        self.suffix = self.path.suffix.lower()
        self.encoding = encoding
        if not (os.path.isfile(self.path) or os.path.isdir(self.path)):
            where = "" if self.path.is_absolute() else f" Relative paths start at {Path.cwd()}."
            raise self.error(f"There is no such file or folder.{where}")

    def error(self, message: str, line: int | None = None) -> HierarchyError:
        return HierarchyError(f"{self.path}{f', line {line}' if line else ''}: {message}")

    def warn(self, message: str, line: int | None = None) -> None:
        warnings.warn(str(self.error(message, line)), stacklevel=2)

    @cached_property
    def text(self) -> str:
        """The decoded file, every line end a newline."""
        for suffixes, message in _REFUSED_SUFFIXES.items():
            if self.suffix in suffixes:
                raise self.error(message)
        if self.path.stat().st_size > MAX_FILE_BYTES:
            raise self.error(f"The file is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
        remedy = "Save it as UTF-8 text, or name its encoding, such as encoding='cp1252' or encoding='utf-16'."
        try:
            text = self.path.read_text(self.encoding)
        except UnicodeError as error:
            line = error.object[: error.start].count(b"\n") + 1 if isinstance(error, UnicodeDecodeError) else 0
            raise self.error(f"This is not {self.encoding} text. {remedy}", line) from None
        except (LookupError, TypeError):
            raise self.error(f"encoding={self.encoding!r} is not a known text encoding.") from None
        except OSError as error:
            raise self.error(f"It cannot be read as a file: {error.strerror}.") from None
        if "\0" in text:
            raise self.error(f"This is not {self.encoding} text: it holds NUL bytes. {remedy}")
        # Differences that nobody can see would split one group into two.
        visible = text.replace("\ufeff", "").replace("\u200b", "").replace("\xa0", " ")
        return unicodedata.normalize("NFC", visible)

    @cached_property
    def raw_lines(self) -> list[str]:
        if self.text.count("\n") > MAX_NODES:
            raise self.error(f"The file has more than {MAX_NODES:,} lines, which is the limit.")
        # Not splitlines(), which also breaks at characters that editors show inside a line.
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


def natural_order(name: str) -> tuple[str, str]:
    """A sort key under which 2 comes before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name
