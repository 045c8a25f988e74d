"""Fit every fall-back method on a model's validation set, and print their test scores side by side."""

import argparse

from bilt_mm.apis import compare_fallbacks
from bilt_mm.cli.options import add_checkpoint_arguments, config_of, output_for
from bilt_mm.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint_arguments(parser)
    parser.add_argument("--save-logits", metavar="FILE.npz", help="also keep the logits and labels of both sets")


def run(args: argparse.Namespace) -> None:
    if args.launcher != "none":
        raise InputError("compare-fallbacks runs in one process: leave out --launcher.")
    with output_for(args):
        print(compare_fallbacks(config_of(args), args.checkpoint, args.save_logits, args.amp))
