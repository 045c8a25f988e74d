"""Print a tree. Given a config, also list its classes without images and its images without a class."""

import argparse

from mmengine.config import DictAction

from bilt_mm.apis.configs import load_config
from bilt_mm.apis.coverage import config_tree, coverage
from bilt_mm.hierarchy import as_hierarchy
from bilt_mm.hierarchy.builtin import BUILTIN_TREES
from bilt_mm.hierarchy.describe import describe
from bilt_mm.hierarchy.readers import read_tree_file

_LINES = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="a tree file or folder, a built-in tree's name, or a config (.py)")
    parser.add_argument(
        "--options",
        "--cfg-options",
        nargs="+",
        action=DictAction,
        metavar="KEY=VALUE",
        help="the reader's options, such as header=True, or a config's entries",
    )
    parser.add_argument("--all", action="store_true", help="shorten nothing")


def run(args: argparse.Namespace) -> int:
    max_lines = None if args.all else _LINES
    if not args.file.endswith(".py"):
        if args.file in BUILTIN_TREES and not args.options:
            print(describe(as_hierarchy(args.file), max_lines))
        else:
            read = read_tree_file(args.file, **(args.options or {}))
            print(describe(read.tree, max_lines), read.describe(), sep="\n\n")
        return 0
    cfg = load_config(args.file, args.options)
    tree = config_tree(cfg)
    print(describe(tree, max_lines))
    splits = [split for split in ("train", "val", "test") if cfg.get(f"{split}_dataloader")]
    reports = [coverage(tree, cfg[f"{split}_dataloader"].dataset) for split in splits]
    for split, report in zip(splits, reports, strict=True):
        print(f"\n{split}: {report.describe(shorten=not args.all)}")
    return int(any(report.unmatched and not report.unmatched_are_dropped for report in reports))
