"""The cells of an Excel workbook, as text."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

if TYPE_CHECKING:
    from bilt_mm.hierarchy.readers.source import Source


def sheet_rows(source: "Source") -> Iterator[tuple[int, list[str]]]:
    """Each row of the chosen sheet, with its number. A cell's indent becomes spaces."""
    openpyxl = source.library("openpyxl")
    try:
        with warnings.catch_warnings():
            # It warns of the styles and extensions that it would lose on saving.
            warnings.simplefilter("ignore")
            book = openpyxl.load_workbook(source.path, read_only=True, data_only=True)
        with closing(book):
            for number, cells in enumerate(_chosen_sheet(source, book).iter_rows(), start=1):
                yield number, list(map(_text, cells))
    except (BadZipFile, KeyError, OSError, SyntaxError) as error:
        raise source.error(f"This is not a readable workbook ({error}). Save it again, or as CSV.") from None


def _chosen_sheet(source: "Source", book: Any) -> Any:
    sheets = {}
    for sheet in book.worksheets:
        # Some programs store a wrong size, which would cut rows off.
        sheet.reset_dimensions()
        if any(value is not None for row in sheet.iter_rows(values_only=True) for value in row):
            sheets[sheet.title] = sheet
    if source.sheet is None:
        titles = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
    else:
        # The command line drops the spaces in an option.
        titles = [title for title in sheets if title.replace(" ", "") == str(source.sheet).replace(" ", "")]
    if not sheets:
        raise source.error("The workbook is empty.")
    if len(titles) != 1:
        problem = "Several sheets hold data" if source.sheet is None else f"No data is in a sheet {source.sheet!r}"
        choices = [{"sheet": title} for title in titles or sheets]
        raise source.doubt(f"{problem}: sheet= must name one of {list(sheets)}.", choices)
    source.notes["sheet"] = titles[0]
    return sheets[titles[0]]


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    indent = int(cell.alignment.indent) if cell.has_style else 0
    return "  " * indent + str(value).replace("\n", " ")
