"""Results as lines of a table, of CSV or of JSON Lines, each made as its result comes."""

import csv
import io
import json
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.cells import cell_len

from bilt_mm.hierarchy import Hierarchy
from bilt_mm.inference.results import Result
from bilt_mm.inference.text import WITHDRAWN, escaped, level_steps, trusted_confidence, trusted_label
from bilt_mm.messages import printable

# One long name should not push every row off the screen.
_FILE_WIDTH, _NAME_WIDTH = 120, 32
_FORMULA_STARTS = ("=", "+", "-", "@")


def table_lines(
    results: Iterable[Result], tree: Hierarchy, files: Iterable[str], calibrated: bool, unseen: bool = False
) -> Iterator[str]:
    """Aligned columns, whose widths are taken beforehand from the tree's names and from ``files``."""
    columns = {"file": _width(files, _FILE_WIDTH), "best leaf": _width(tree.classes, _NAME_WIDTH)}
    if calibrated:
        columns |= {"trusted label": _width([*tree.names, WITHDRAWN], _NAME_WIDTH), "confidence": 0}
        columns |= {"unseen": 0} if unseen else {}
    widths = [max(len(title), width) for title, width in columns.items()]

    def line(cells: Iterable[str], last: str) -> str:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True))
        return "  ".join([*padded, last])

    yield line(columns, "confidence at each level" if calibrated else "softmax at each level")
    for result in results:
        cells, steps = [escaped(result["img_path"]), printable(result["pred_class"])], " > ".join(level_steps(result))
        if calibrated:
            cells += [printable(trusted_label(result)), trusted_confidence(result)]
            cells += [f"{result['pred_unseen']:.2f}"] if unseen else []
            steps += f" (threshold {result['pred_threshold']:.2f})" if result.get("pred_threshold") is not None else ""
        others = ", ".join(f"{printable(leaf['name'])} {leaf['score']:.2f}" for leaf in result.get("pred_top", ())[1:])
        yield line(cells, steps + f"; or {others}" * bool(others))


def csv_lines(results: Iterable[Result], tree: Hierarchy, unseen: bool = False, top: int = 0) -> Iterator[str]:
    """A header and a row for each result. The trusted columns of an uncalibrated model are empty."""
    header = ["file", "best_leaf", "trusted_label", "trusted_level", "trusted_confidence"]
    header += [f"{level}_{part}" for level in tree.level_names for part in ("label", "confidence")]
    ranks = [f"top{rank}_{part}" for rank in range(1, top + 1) for part in ("label", "score")]
    yield csv_line([*header, "threshold", *["unseen"] * unseen, *ranks])
    for result in results:
        trusted = ["", "", ""]
        if result["pred_node"] is not None:
            level = ["", *tree.level_names][len(result["pred_path"])]
            trusted = [trusted_label(result), level, result["pred_confidence"] if result["pred_path"] else ""]
        levels = [level[key] for level in result["pred_levels"] for key in ("name", "confidence")]
        extras = [result.get("pred_threshold"), *[result.get("pred_unseen")] * unseen]
        best = [leaf[key] for leaf in result.get("pred_top", ()) for key in ("name", "score")]
        cells = [result["img_path"], result["pred_class"], *trusted, *levels, *extras, *best]
        yield csv_line(["" if cell is None else cell for cell in cells] + [""] * (len(ranks) - len(best)))


def json_lines(results: Iterable[Result]) -> Iterator[str]:
    """Each result but for its scores of all leaves. Names are exact, and the text is ASCII."""
    for result in results:
        yield json.dumps({key: value for key, value in result.items() if key != "pred_scores"})


def _width(names: Iterable[str], limit: int) -> int:
    return min(limit, max((cell_len(escaped(name)) for name in names), default=0))


def csv_line(cells: Sequence[Any]) -> str:
    """A row of text and numbers, in which no text can become a formula."""
    line = io.StringIO()
    # All text is quoted, since a spreadsheet may also split at semicolons.
    writer = csv.writer(line, quoting=csv.QUOTE_NONNUMERIC, lineterminator="")
    writer.writerow(_inert(cell) if isinstance(cell, str) else round(cell, 6) for cell in cells)
    return line.getvalue()


def _inert(text: str) -> str:
    """``text``, behind an apostrophe if it starts like a formula, even with a full-width sign."""
    is_formula = unicodedata.normalize("NFKC", text).lstrip().startswith(_FORMULA_STARTS)
    return "'" * is_formula + escaped(text)
