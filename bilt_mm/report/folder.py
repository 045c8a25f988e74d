"""The report's two files."""

import json
import os
from pathlib import Path
from typing import Any

from bilt_mm.errors import InputError
from bilt_mm.files import atomic_path
from bilt_mm.stored_state import current_version

PAGE, DATA = "index.html", "report.json"
FORMAT = "bilt_mm report"
FORMAT_VERSION = current_version("report")

_OPENINGS = {
    PAGE: f'<!DOCTYPE html><meta charset="utf-8"><meta name="generator" content="{FORMAT}">'.encode(),
    DATA: f'{{"format":"{FORMAT}",'.encode(),
}


def prepare_folder(folder: Path) -> None:
    """Make the folder, and refuse one in which anything but an earlier report would be replaced."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        foreign = [name for name in _OPENINGS if os.path.lexists(folder / name) and not _ours(folder / name)]
    except OSError as error:
        raise InputError(f"The report cannot go into {folder}: {error}. Choose another folder.") from error
    if foreign:
        raise InputError(
            f"{folder / foreign[0]} is not an earlier report, and is left as it is. Choose another folder."
        )
    if not os.access(folder, os.W_OK):
        raise InputError(f"The report cannot go into {folder}, which is read-only. Choose another folder.")


def write_files(folder: Path, page: str, data: dict[str, Any]) -> None:
    """Replace the two files, once both are complete."""
    stored = {"format": FORMAT, "format_version": FORMAT_VERSION, **data}
    text = json.dumps(stored, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    with atomic_path(folder / PAGE) as page_path, atomic_path(folder / DATA) as data_path:
        # A name from a file system may hold bytes that are no UTF-8.
        page_path.write_bytes(_OPENINGS[PAGE] + page.encode(errors="replace"))
        data_path.write_bytes(text.encode(errors="backslashreplace"))


def _ours(path: Path) -> bool:
    if not path.is_file():
        return False
    opening = _OPENINGS[path.name]
    with path.open("rb") as file:
        return file.read(len(opening)) == opening
