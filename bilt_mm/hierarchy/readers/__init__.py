"""Reading a tree from the files that people have."""

import csv
import os
from pathlib import Path
from typing import Any

from bilt_mm.errors import HierarchyError
from bilt_mm.hierarchy.tree import Hierarchy


def read_hierarchy(path: str | os.PathLike[str], **options: Any) -> Hierarchy:
    """Read a lineage table with a header, or FGVC-Aircraft's annotation folder."""
    path = Path(path)
    if not path.exists():
        raise HierarchyError(f"{path}: there is no such file or folder.")
    if path.is_dir():
        return _read_aircraft(path / "data" if (path / "data").is_dir() else path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = ([cell.strip() for cell in row] for row in csv.reader(file) if any(row))
    return Hierarchy.from_paths(rows, level_names=header)


def _read_aircraft(folder: Path) -> Hierarchy:
    ranks = ["manufacturer", "family", "variant"]
    makers, families, variants = (
        dict(
            line.split(" ", 1)
            for file in folder.glob(f"images_{rank}_*.txt")
            for line in file.read_text().splitlines()
        )
        for rank in ranks
    )
    paths = {name: (makers[image], families[image], name) for image, name in variants.items()}
    order = (folder / "variants.txt").read_text().splitlines()
    return Hierarchy.from_paths([paths[name] for name in order], level_names=ranks)
