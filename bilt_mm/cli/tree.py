"""Print a tree. Given a config, also list its classes without images and its images without a class."""

import argparse
from typing import Any

from bilt_mm.hierarchy.describe import describe
from bilt_mm.hierarchy.spec import read_spec

_LINES = 200


class _KeyValues(argparse.Action):
    """MMEngine's ``DictAction``, which is not imported until the flag is given."""

    def __call__(self, *arguments: Any, **options: Any) -> None:
        from mmengine.config import DictAction

        DictAction(self.option_strings, self.dest)(*arguments, **options)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a tree file or folder, a built-in tree's name, or a config (.py)")
    parser.add_argument(
        "--options",
        "--cfg-options",
        nargs="+",
        action=_KeyValues,
        metavar="KEY=VALUE",
        help="the reader's options, such as header=True, or a config's entries",
    )
    parser.add_argument("--all", action="store_true", help="shorten nothing")


def run(args: argparse.Namespace) -> int:
    max_lines = None if args.all else _LINES
    if not args.file.endswith(".py"):
        tree, reading = read_spec({"file": args.file, **args.options} if args.options else args.file, "--options")
        _show(describe(tree, max_lines), reading)
        return 0
    # A tree file alone does not wait for MMPretrain.
    from bilt_mm.apis.coverage import config_tree_spec, coverage
    from bilt_mm.engine.configs import load_config

    cfg = load_config(args.file, args.options)
    tree, reading = read_spec(config_tree_spec(cfg))
    _show(describe(tree, max_lines), reading)
    splits = [split for split in ("train", "val", "calibration", "test") if cfg.get(f"{split}_dataloader")]
    reports = [coverage(tree, cfg[f"{split}_dataloader"].dataset) for split in splits]
    for split, report in zip(splits, reports, strict=True):
        print(f"\n{split}: {report.describe(shorten=not args.all)}")
    return int(any(report.unmatched and not report.unmatched_are_dropped for report in reports))


def _show(drawing: str, reading: str) -> None:
    print(f"{drawing}\n\n{reading}" if reading else drawing)
