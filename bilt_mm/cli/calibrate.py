"""Fit a post-processor on the validation set, and write a new checkpoint that holds it."""

import argparse
from pathlib import Path

from bilt_mm.apis.any_model import calibrate_logits
from bilt_mm.apis.calibrating import calibrate
from bilt_mm.calibration.saved_logits import SavedLogits, is_logits_file
from bilt_mm.cli.options import (
    add_checkpoint_arguments,
    add_goal_arguments,
    add_unseen_argument,
    config_of,
    goal_of,
    output_for,
)
from bilt_mm.hierarchy import as_hierarchy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint_arguments(parser)
    parser.add_argument("--out", help="the new checkpoint (default: <checkpoint>_calibrated.pth)")
    parser.add_argument("--tree", help="the tree, if neither the config nor the checkpoint has one")
    parser.add_argument("--tta", action="store_true", help="average over views, as the tests will")
    parser.add_argument("--stored-tree", action="store_true", help="use the checkpoint's tree, not the config's")
    add_goal_arguments(parser)
    add_unseen_argument(parser)


def run(args: argparse.Namespace) -> None:
    unseen = {} if args.unseen is None else {"unseen": args.unseen}
    if is_logits_file(args.checkpoint):
        out = args.out or Path(args.checkpoint).with_suffix("").name + "_calibrated.pth"
        saved = SavedLogits.read(args.checkpoint, "calib", args.classes)
        print(calibrate_logits(as_hierarchy(args.config), saved, out, goal_of(args) | unseen))
        print(f"Wrote {out}.")
        return
    cfg = config_of(args)
    if given := unseen | ({"hierarchy": args.tree} if args.tree else {}):
        cfg.post_processor = {**(cfg.get("post_processor") or {}), **given}
    with output_for(args):
        calibrate(cfg, args.checkpoint, args.out, tta=args.tta, amp=args.amp, stored_tree=args.stored_tree)
