"""Predict image files, from a checkpoint alone."""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from bilt_mm.calibration import SelectivePostProcessor
from bilt_mm.calibration.saved_scores import is_scores_file
from bilt_mm.cli.options import add_goal_arguments, add_scores_arguments, goal_of, reserved_stdout, scores_file
from bilt_mm.engine.post_processor_config import apply_config
from bilt_mm.errors import InputError
from bilt_mm.files import atomic_path, require_new
from bilt_mm.inference import HierarchicalInferencer
from bilt_mm.inference.answerer import NOT_CALIBRATED, Answerer, Result
from bilt_mm.inference.formats import csv_lines, json_lines, text_lines
from bilt_mm.inference.inferencer import list_images
from bilt_mm.inference.scores_calibration import ScoresCalibration
from bilt_mm.messages import escaped, tell

_Job = tuple[Answerer, list[str], Iterator[Result]]
"""What answers, the names of the inputs, and their results as they come."""
_FORMAT_OF_SUFFIX = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".txt": "table"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a checkpoint, or a work_dir for its best or else its last one")
    parser.add_argument("paths", nargs="+", metavar="PATH", help="image files or folders of them, or saved scores")
    parser.add_argument(
        "--format", choices=["table", "csv", "jsonl"], help="default: by the suffix of --out, or a table"
    )
    parser.add_argument("--out", help="write the result into this new file, not to the standard output")
    parser.add_argument("--show-dir", help="also draw each answer under its picture, into this folder")
    parser.add_argument("--batch-size", type=int, default=32, help="images at once (default: 32)")
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: an accelerator, if there is one)")
    parser.add_argument("--config", help="use this config, not the checkpoint's: for modules of your own")
    parser.add_argument("--adapt", action="store_true", help="correct for these pictures' own mix of classes")
    parser.add_argument("--only", metavar="FILE", help="a checklist of the classes or groups that occur")
    parser.add_argument("--top", type=int, default=0, metavar="K", help="also give the K best leaves")
    add_scores_arguments(parser)
    add_goal_arguments(parser)


def run(args: argparse.Namespace) -> int:
    output_format = args.format or _format_of(args.out)
    if args.out:
        require_new(args.out)
    failures: list[str] = []
    with reserved_stdout() as stdout:
        answerer, files, results = _of_scores(args) if is_scores_file(args.paths[0]) else _of_images(args, failures)
        tree, post = answerer.tree, answerer.post_processor
        unseen = bool(post and post.unseen)
        if output_format == "table":
            lines = text_lines(results, tree, files, post is not None, unseen)
        elif output_format == "csv":
            lines = csv_lines(results, tree, unseen, min(args.top, tree.num_classes))
        else:
            lines = json_lines(results)
        if args.out:
            _write(lines, args.out)
        else:
            for line in lines:
                # On the progress bar's own terminal, only the stream that it watches can print without tearing it.
                print(line, file=sys.stderr if stdout.isatty() and sys.stderr.isatty() else stdout, flush=True)
    if promise := _promise(answerer):
        tell(promise)
    if failures:
        tell(f"{len(failures):,} of {len(files):,} files could not be used.")
    return 1 if failures else 0


def _of_images(args: argparse.Namespace, failures: list[str]) -> _Job:
    files = [str(file) for file in list_images(args.paths)]
    if not files:
        raise InputError("There are no images to predict.")
    options = dict(only=args.only, top=args.top, **goal_of(args))
    model = HierarchicalInferencer(args.checkpoint, args.config, args.device, **options)

    def fail(error: InputError) -> None:
        failures.append(escaped(str(error)))
        tell(failures[-1])

    return model.answerer, files, model.stream(files, args.batch_size, args.show_dir, fail, args.adapt)


def _of_scores(args: argparse.Namespace) -> _Job:
    if args.config or not all(map(is_scores_file, args.paths)):
        raise InputError("Saved scores go with neither pictures nor --config.")
    model = ScoresCalibration.load(args.checkpoint)
    post = model.post_processor
    apply_config(post, goal_of(args))
    answerer = Answerer(post.hierarchy, post, model.taxonomy, only=args.only, top=args.top)
    tables = [model.outputs(scores_file(args, path)) for path in args.paths]
    files = [str(file) for outputs in tables for file in outputs.files]
    answered = answerer.answered((chunk for outputs in tables for chunk in outputs.chunks()), len(files), args.adapt)
    return answerer, files, (result for pair in answered for result in answerer.results(*pair))


def _promise(answerer: Answerer) -> str:
    """What the trusted labels are worth; nothing where a warning has said that the goal may be missed."""
    post = answerer.post_processor
    if post is None:
        return NOT_CALIBRATED
    if "confidence" in post.goal:
        return (
            f"The trusted label is the most specific one whose confidence reaches {100 * post.goal['confidence']:g}%."
        )
    if not answerer.is_assured:
        return ""
    unseen = f", with up to {post.unseen:.0%} of unseen classes" if post.unseen else ""
    given = "that are not withdrawn are right, and as many of those that name a class"
    return (
        f"On pictures like the calibration's{unseen}, {100 * post.goal['target_accuracy']:g}% of the trusted labels "
        f"{given if isinstance(post, SelectivePostProcessor) else 'are right'}. The best leaf is trusted when its "
        "confidence reaches the threshold."
    )


def _format_of(out: str | None) -> str:
    suffix = Path(out).suffix.lower() if out else ".txt"
    if suffix not in _FORMAT_OF_SUFFIX:
        raise InputError(f"Give --format, or let --out end in one of {', '.join(_FORMAT_OF_SUFFIX)}.")
    return _FORMAT_OF_SUFFIX[suffix]


def _write(lines: Iterable[str], out: str) -> None:
    # A file without a name, so that a kill during the long run leaves nothing behind.
    Path(out).parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile("w+", encoding="utf-8", dir=Path(out).parent) as draft:
        draft.writelines(f"{line}\n" for line in lines)
        draft.seek(0)
        with atomic_path(require_new(out)) as path, path.open("w", encoding="utf-8") as file:
            shutil.copyfileobj(draft, file)
