"""A user's file as lines, or as rows of text."""

import csv
import os
import re
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from bilt_mm.errors import InputError

Row = tuple[str, ...]
_DELIMITERS = "\t;,|"
# A command line cannot pass these as they are.
_NAMED_DELIMITERS = {"comma": ",", "tab": "\t", "space": " "}
_EXCEL_HINT = re.compile(r'"?sep=(.)"?')
_SAMPLED_LINES = 1000


class TextFile:
    """A text file or a workbook, read in bounded memory.

    Args:
        path: The file.
        encoding: That of a text file. Nothing is guessed.
        sheet: The sheet of a workbook in which several hold data.
    """

    error_type: type[InputError] = InputError

    def __init__(self, path: str | os.PathLike[str], encoding: str = "utf-8-sig", sheet: str | None = None) -> None:
        self.path, self.encoding, self.sheet = Path(os.path.expanduser(path)), encoding, sheet
        self.suffix = self.path.suffix.lower()
        self.is_workbook = self.suffix in (".xlsx", ".xlsm")
        if not self.path.exists():
            where = "" if self.path.is_absolute() else f" Relative paths start at {Path.cwd()}."
            raise self.error(f"There is no such file or folder.{where}")

    def error(self, message: str, line: int | None = None) -> InputError:
        """An error that points into the file."""
        return self.error_type(f"{self.path}{f', line {line}' if line else ''}: {message}")

    def lines(self) -> Iterator[str]:
        """Each line of a text file, without its end."""
        try:
            with self.path.open(encoding=self.encoding) as file:
                for line in file:
                    yield _visible(line.rstrip("\n"))
        except UnicodeError:
            raise self.error(
                f"This is not {self.encoding} text. Save it as UTF-8, or name its encoding: encoding='cp1252' for "
                "Excel's CSV in western Europe, encoding='utf-16' for its Unicode text."
            ) from None
        except LookupError:
            raise self.error(f"encoding={self.encoding!r} is not a known text encoding.") from None

    def delimiter(self) -> str | None:
        """The one of tab, semicolon, comma and bar that most lines hold outside quotes, if any does."""
        if self.is_workbook:
            return "\t"
        sample = list(islice(self.lines(), _SAMPLED_LINES))
        if sample and (hint := _EXCEL_HINT.fullmatch(sample[0])):
            return hint[1]
        unquoted = [re.sub(r'"[^"]*"', "", line) for line in sample]
        counts = {mark: sum(mark in line for line in unquoted) for mark in _DELIMITERS}
        best = max(counts, key=counts.__getitem__)
        return best if counts[best] else None

    def rows(self, delimiter: str | None = None) -> Iterator[tuple[int, Row]]:
        """Each row that holds anything, with its line. Cells are stripped, and blanks at the end dropped."""
        for line, cells in self._sheet_cells() if self.is_workbook else self._text_cells(delimiter):
            row = [" ".join(text.split()) if "\n" in text else text.strip() for text in cells]
            while row and not row[-1]:
                row.pop()
            if row:
                yield line, tuple(row)

    def _text_cells(self, delimiter: str | None) -> Iterator[tuple[int, list[str]]]:
        delimiter = _NAMED_DELIMITERS.get(str(delimiter), delimiter) or self.delimiter() or ","
        if not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n':
            raise self.error(f"delimiter={delimiter!r} must be one character, or 'comma', 'tab' or 'space'.")
        lines = (
            "\n" if not at and _EXCEL_HINT.fullmatch(line) else f"{line}\n" for at, line in enumerate(self.lines())
        )
        # A strict reader reports an unclosed quote, which would swallow rows.
        reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1
        try:
            for cells in reader:
                yield start, cells
                start = reader.line_num + 1
        except csv.Error as error:
            raise self.error(f"The row cannot be split into cells ({error}). Check its quotes.", start) from None

    def _sheet_cells(self) -> Iterator[tuple[int, list[str]]]:
        try:
            import openpyxl
        except ImportError:
            raise self.error("Reading this file needs the package openpyxl: pip install openpyxl") from None
        try:
            with warnings.catch_warnings():
                # It warns of the styles and extensions that it would lose on saving.
                warnings.simplefilter("ignore")
                book = openpyxl.load_workbook(self.path, read_only=True, data_only=True)
            with closing(book):
                for line, values in enumerate(self._chosen_sheet(book).iter_rows(values_only=True), start=1):
                    yield line, [_visible(_as_text(value)) for value in values]
        except (BadZipFile, KeyError, OSError, SyntaxError) as error:
            raise self.error(f"This is not a readable workbook ({error}). Save it again, or as CSV.") from None

    def _chosen_sheet(self, book: Any) -> Any:
        sheets = {}
        for sheet in book.worksheets:
            # Some programs store a wrong size, which would cut rows off.
            sheet.reset_dimensions()
            if any(value is not None for row in sheet.iter_rows(values_only=True) for value in row):
                sheets[sheet.title] = sheet
        if self.sheet is None:
            titles = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
        else:
            # The command line drops the spaces in an option.
            titles = [title for title in sheets if title.replace(" ", "") == str(self.sheet).replace(" ", "")]
        if not sheets:
            raise self.error("The workbook is empty.")
        if len(titles) != 1:
            problem = "Several sheets hold data" if self.sheet is None else f"No data is in a sheet {self.sheet!r}"
            raise self.error(f"{problem}: sheet= must name one of {list(sheets)}.")
        return sheets[titles[0]]


def cell(row: Row, column: int) -> str:
    """A row's cell; empty beyond its end."""
    return row[column] if column < len(row) else ""


def _as_text(value: Any) -> str:
    return "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _visible(text: str) -> str:
    """Differences that nobody can see would split one group into two."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text.replace("\ufeff", "").replace("\u200b", "").replace("\xa0", " "))
