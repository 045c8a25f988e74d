"""Writing small tree files, and showing a tree as its classes' paths: "A/x A/y b"."""

import json

import openpyxl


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
