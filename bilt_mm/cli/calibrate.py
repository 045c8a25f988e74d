"""Fit a post-processor on the validation set, and write a new checkpoint that holds it."""

import argparse

from bilt_mm.apis.calibrating import calibrate
from bilt_mm.cli.options import (
    add_checkpoint_arguments,
    add_goal_arguments,
    config_of,
    output_for,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint_arguments(parser)
    parser.add_argument("--out", help="the new checkpoint (default: <checkpoint>_calibrated.pth)")
    parser.add_argument("--tree", help="the tree, if neither the config nor the checkpoint has one")
    parser.add_argument("--tta", action="store_true", help="average over views, as the tests will")
    parser.add_argument("--stored-tree", action="store_true", help="use the checkpoint's tree, not the config's")
    add_goal_arguments(parser)


def run(args: argparse.Namespace) -> None:
    cfg = config_of(args)
    if args.tree:
        cfg.post_processor = {**(cfg.get("post_processor") or {}), "hierarchy": args.tree}
    with output_for(args):
        calibrate(cfg, args.checkpoint, args.out, tta=args.tta, amp=args.amp, stored_tree=args.stored_tree)
