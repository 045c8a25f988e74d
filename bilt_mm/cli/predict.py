"""Predict image files, from a checkpoint alone."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from bilt_mm.calibration import PostProcessor
from bilt_mm.calibration.saved_logits import is_logits_file, read_names
from bilt_mm.cli.options import add_classes_argument, add_goal_arguments, goal_of
from bilt_mm.engine.fallback_setup import apply_config
from bilt_mm.errors import InputError
from bilt_mm.files import atomic_path, require_new
from bilt_mm.inference import HierarchicalInferencer
from bilt_mm.inference.any_model import LogitsModel
from bilt_mm.inference.console import reserved_stdout
from bilt_mm.inference.formats import csv_lines, json_lines, table_lines
from bilt_mm.inference.results import Result
from bilt_mm.inference.sources import list_images
from bilt_mm.inference.text import escaped
from bilt_mm.inference.trained import NOT_CALIBRATED

_Job = tuple[Any, list[str], Callable[["_Tally"], Iterator[Result]]]
"""A model, the names of its inputs, and what makes their results."""
_FORMAT_OF_SUFFIX = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".txt": "table"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a checkpoint, or a work_dir for its best or else its last one")
    parser.add_argument("paths", nargs="+", metavar="PATH", help="image files or folders of them, or saved logits")
    parser.add_argument(
        "--format", choices=["table", "csv", "jsonl"], help="default: by the suffix of --out, or a table"
    )
    parser.add_argument("--out", help="write the result into this new file, not to the standard output")
    parser.add_argument("--show-dir", help="also draw each answer under its picture, into this folder")
    parser.add_argument("--batch-size", type=int, default=32, help="images at once (default: 32)")
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: an accelerator, if there is one)")
    parser.add_argument("--config", help="use this config, not the checkpoint's: for modules of your own")
    parser.add_argument("--adapt", action="store_true", help="correct for these pictures' own mix of classes")
    parser.add_argument(
        "--only", metavar="FILE", help="a checklist: the classes or groups that occur, one on each line"
    )
    parser.add_argument("--top", type=int, default=0, metavar="K", help="also give the K best leaves")
    add_classes_argument(parser)
    add_goal_arguments(parser)


def run(args: argparse.Namespace) -> int:
    output_format = args.format or _format_of(args.out)
    if args.out:
        require_new(args.out)
    with reserved_stdout() as stdout:
        only = read_names(args.only) if args.only else None
        model, files, stream = (_of_logits if is_logits_file(args.paths[0]) else _of_images)(args, only)
        calibrated = model.calibration is not None
        unseen = calibrated and bool(model.calibration.post_processor.unseen)
        print(_promise(model.calibration.post_processor) if calibrated else NOT_CALIBRATED, file=sys.stderr)
        with _Tally(len(files)) as tally:
            results = stream(tally)
            lines = {
                "table": table_lines(results, model.tree, files, calibrated, unseen),
                "csv": csv_lines(results, model.tree, unseen, min(args.top, model.tree.num_classes)),
                "jsonl": json_lines(results),
            }[output_format]
            if args.out:
                _write(lines, args.out)
            else:
                _print(lines, stdout, tally.console)
    if tally.failures:
        print(f"{tally.failures:,} of {len(files):,} files could not be used.", file=sys.stderr)
    return 1 if tally.failures else 0


def _of_images(args: argparse.Namespace, only: list[str] | None) -> _Job:
    files = [str(file) for file in list_images(args.paths)]
    if not files:
        raise InputError("There are no images to predict.")
    model = HierarchicalInferencer(args.checkpoint, args.config, args.device, only=only, top=args.top, **goal_of(args))

    def stream(tally: _Tally) -> Iterator[Result]:
        # With --adapt no result comes before the last picture is read, so the bar counts what the network has taken.
        model.model.register_forward_hook(lambda _, __, samples: tally.done(len(samples)))
        return model.stream(files, args.batch_size, args.show_dir, tally.fail, args.adapt)

    return model, files, stream


def _of_logits(args: argparse.Namespace, only: list[str] | None) -> _Job:
    if args.show_dir or args.config or not all(map(is_logits_file, args.paths)):
        raise InputError("Saved logits go with neither pictures, --show-dir nor --config.")
    model = LogitsModel.load(args.checkpoint)
    post = model.calibration.post_processor
    apply_config(post, goal_of(args))
    model.calibration.post_processor = post if only is None else post.only(only)
    saved = [model.read(path, args.classes) for path in args.paths]
    files = [file for each in saved for file in each.files]
    return model, files, lambda tally: tally.counted(model.stream(saved, args.adapt, args.top))


def _promise(post: PostProcessor) -> str:
    goal = post.goal
    if "confidence" in goal:
        return f"The trusted label is the most specific one whose confidence reaches {goal['confidence']:g}."
    unseen = f", with up to {post.unseen:.0%} of unseen classes" if post.unseen else ""
    return (
        f"On pictures like the calibration's{unseen}, {100 * goal['target_accuracy']:g}% of the trusted labels are "
        "right. The best leaf is trusted when its confidence reaches the threshold."
    )


class _Tally(Progress):
    """A progress bar on the standard error, which also reports and counts the unreadable files."""

    def __init__(self, total: int) -> None:
        console = Console(stderr=True)
        columns = (*self.get_default_columns(), MofNCompleteColumn())
        super().__init__(*columns, console=console, transient=console.is_terminal)
        self.failures = 0
        self._task = self.add_task("Predicting", total=total)

    def done(self, count: int) -> None:
        self.advance(self._task, count)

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
