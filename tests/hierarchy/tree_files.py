"""Writing small tree files, and showing a tree as its classes' paths: "A/x A/y b"."""

import json
import re

import openpyxl
import pytest

from bilt_mm.errors import HierarchyError
from bilt_mm.hierarchy.readers import read_tree_file

OFFER = re.compile(
    r'^  (?P<options>.*)\n +gives (?P<count>[\d,]+) class(?:es)? such as "(?P<example>.*)"$', re.MULTILINE
)


def write(path, content):
    """Bytes and text as they are; anything else as JSON, or as a workbook's rows by sheet."""
    if isinstance(content, str | bytes):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for title, rows in content.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(path)
    else:
        path.write_text(json.dumps(content))
    return path


def records(keys, *rows):
    return [dict(zip(keys.split(), row, strict=True)) for row in rows]


def paths(tree):
    return [tree.path(leaf) for leaf in range(tree.num_classes)]


def shown(tree):
    return " ".join(map("/".join, paths(tree)))


def brief(value):
    return repr(value)[:40]


def offers(file, flag=None, **options):
    """What the refusal of a file offers."""
    with pytest.raises(HierarchyError) as error:
        read_tree_file(file, flag, **options)
    return list(OFFER.finditer(str(error.value)))


def in_python(offer):
    return eval(f"dict({offer['options']})")
