"""Predict image files, from a checkpoint alone."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from bilt_mm.cli.options import add_goal_arguments, goal_of
from bilt_mm.errors import InputError
from bilt_mm.files import atomic_path, require_new
from bilt_mm.inference import HierarchicalInferencer
from bilt_mm.inference.console import reserved_stdout
from bilt_mm.inference.formats import csv_lines, json_lines, table_lines
from bilt_mm.inference.results import Result
from bilt_mm.inference.sources import list_images
from bilt_mm.inference.text import escaped
from bilt_mm.inference.trained import NOT_CALIBRATED

_FORMAT_OF_SUFFIX = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".txt": "table"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a checkpoint, or a work_dir for its best or else its last one")
    parser.add_argument("paths", nargs="+", metavar="PATH", help="image files, or folders of them")
    parser.add_argument(
        "--format", choices=["table", "csv", "jsonl"], help="default: by the suffix of --out, or a table"
    )
    parser.add_argument("--out", help="write the result into this new file, not to the standard output")
    parser.add_argument("--show-dir", help="also draw each answer under its picture, into this folder")
    parser.add_argument("--batch-size", type=int, default=32, help="images at once (default: 32)")
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: an accelerator, if there is one)")
    parser.add_argument("--config", help="use this config, not the checkpoint's: for modules of your own")
    add_goal_arguments(parser)


def run(args: argparse.Namespace) -> int:
    output_format = args.format or _format_of(args.out)
    if args.out:
        require_new(args.out)
    with reserved_stdout() as stdout:
        files = [str(file) for file in list_images(args.paths)]
        if not files:
            raise InputError("There are no images to predict.")
        inferencer = HierarchicalInferencer(args.checkpoint, args.config, args.device, **goal_of(args))
        calibrated = inferencer.calibration is not None
        if not calibrated:
            print(NOT_CALIBRATED, file=sys.stderr)
        with _Tally(len(files)) as tally:
            results = tally.counted(inferencer.stream(files, args.batch_size, args.show_dir, tally.fail))
            lines = {
                "table": table_lines(results, inferencer.tree, files, calibrated),
                "csv": csv_lines(results, inferencer.tree),
                "jsonl": json_lines(results),
            }[output_format]
            if args.out:
                _write(lines, args.out)
            else:
                _print(lines, stdout, tally.console)
    if tally.failures:
        print(f"{tally.failures:,} of {len(files):,} files could not be used.", file=sys.stderr)
    return 1 if tally.failures else 0


class _Tally(Progress):
    """A progress bar on the standard error, which also reports and counts the unreadable files."""

    def __init__(self, total: int) -> None:
        console = Console(stderr=True)
        columns = (*self.get_default_columns(), MofNCompleteColumn())
        super().__init__(*columns, console=console, transient=console.is_terminal)
        self.failures = 0
        self._task = self.add_task("Predicting", total=total)

    def counted(self, results: Iterable[Result]) -> Iterator[Result]:
        for result in results:
            self.advance(self._task)
            yield result

    def fail(self, error: InputError) -> None:
        self.failures += 1
        self.advance(self._task)
        self.console.out(escaped(str(error)), highlight=False)


def _format_of(out: str | None) -> str:
    suffix = Path(out).suffix.lower() if out else ".txt"
    if suffix not in _FORMAT_OF_SUFFIX:
        raise InputError(f"Give --format, or let --out end in one of {', '.join(_FORMAT_OF_SUFFIX)}.")
    return _FORMAT_OF_SUFFIX[suffix]


def _write(lines: Iterable[str], out: str) -> None:
    with atomic_path(out) as path:
        with path.open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
        # A long run leaves time for the name to be taken.
        require_new(out)


def _print(lines: Iterable[str], stdout: TextIO, bar_console: Console) -> None:
    # On the bar's own terminal, only its console can print without tearing it.
    beside_bar = stdout.isatty() and sys.stderr.isatty()
    for line in lines:
        if beside_bar:
            bar_console.out(line, highlight=False)
        else:
            print(line, file=stdout, flush=True)
