"""Any text file, CSV, TSV or workbook as rows of text, and writing such."""

from bilt_mm.tables.reading import Row, TextFile, cell
from bilt_mm.tables.writing import csv_line, table_lines, write_csv

__all__ = ["Row", "TextFile", "cell", "csv_line", "table_lines", "write_csv"]
