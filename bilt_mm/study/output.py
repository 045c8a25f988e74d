"""The folder of a study's tables and plots."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import matplotlib

from bilt_mm.errors import InputError
from bilt_mm.files import atomic_path
from bilt_mm.study.plots import PLOTS, STYLE
from bilt_mm.study.records import read_record, write_record
from bilt_mm.study.results import Result
from bilt_mm.study.tables import csv_runs, csv_table, markdown_table

RECORD = "study.json"
_TABLES = {"table.md": markdown_table, "table.csv": csv_table, "runs.csv": csv_runs}


def claim_folder(folder: Path) -> None:
    """Mark the folder as a study's, and refuse one in which anything but an earlier study would be replaced."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    if os.path.lexists(folder / RECORD):
        read_record(folder / RECORD)
        return
    for name in [*_TABLES, *PLOTS]:
        if os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} is not from an earlier study, and is left as it is. Choose another --out."
            )
    write_record(folder / RECORD, runs=[])


def write_study(folder: Path, results: Sequence[Result], split: str) -> None:
    """Write the tables, the plots and all that they were made from."""
    write_record(folder / RECORD, split=split, runs=[asdict(result) for result in results])
    for name, table in _TABLES.items():
        with atomic_path(folder / name) as path:
            path.write_text(table(results), encoding="utf-8")
    with matplotlib.rc_context(STYLE):
        for name, plot in PLOTS.items():
            figure = plot(results)
            if figure is None:
                (folder / name).unlink(missing_ok=True)
                continue
            with atomic_path(folder / name) as path:
                # A legend of long labels can be wider than the figure.
                figure.savefig(path, dpi=90, bbox_inches="tight")
