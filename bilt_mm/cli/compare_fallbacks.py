"""Fit every fall-back method on a model's validation set, and print their test scores side by side."""

import argparse

from bilt_mm.apis import compare_fallbacks
from bilt_mm.apis.any_model import compare_on_logits
from bilt_mm.calibration.saved_logits import SavedLogits, is_logits_file
from bilt_mm.cli.options import add_checkpoint_arguments, config_of, output_for
from bilt_mm.errors import InputError
from bilt_mm.hierarchy import as_hierarchy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint_arguments(parser)
    parser.add_argument("--save-logits", metavar="FILE.npz", help="also keep the logits and labels of both sets")


def run(args: argparse.Namespace) -> None:
    if args.launcher != "none":
        raise InputError("compare-fallbacks runs in one process: leave out --launcher.")
    if is_logits_file(args.checkpoint):
        sets = (SavedLogits.read(args.checkpoint, part, args.classes) for part in ("calib", "test"))
        print(compare_on_logits(as_hierarchy(args.config), *sets))
        return
    with output_for(args):
        print(compare_fallbacks(config_of(args), args.checkpoint, args.save_logits, args.amp))
