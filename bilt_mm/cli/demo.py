"""Train, test and calibrate on a small sample of Fashion-MNIST that comes with the package."""

import argparse
import sys

from bilt_mm.apis.demo import SAMPLE, demo
from bilt_mm.cli.options import add_verbose_argument
from bilt_mm.engine.terminal import brief_output

__all__ = ["SAMPLE", "add_arguments", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work-dir", default="work_dirs/demo", help="where the results go; a used one is kept")
    add_verbose_argument(parser)


def run(args: argparse.Namespace) -> None:
    with brief_output(not args.verbose):
        print(demo(args.work_dir, with_keys=not sys.stdout.isatty()))
