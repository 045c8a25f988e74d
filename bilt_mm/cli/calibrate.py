"""Fit a post-processor on the validation set, and write a new checkpoint that holds it."""

import argparse
from pathlib import Path

from bilt_mm.apis.on_networks import calibrated
from bilt_mm.apis.on_scores import calibrate_scores
from bilt_mm.calibration import PostProcessor
from bilt_mm.calibration.comparison import cost_table
from bilt_mm.calibration.saved_scores import is_scores_file
from bilt_mm.cli import options
from bilt_mm.engine.brief_output import brief_output
from bilt_mm.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_checkpoint_arguments(parser)
    parser.add_argument("--out", help="the new checkpoint (default: <checkpoint>_calibrated.pth)")
    parser.add_argument("--tree", help="the tree, if neither the config nor the checkpoint has one")
    options.add_tree_options_argument(parser)
    parser.add_argument("--tta", action="store_true", help="average over views, as the tests will")
    parser.add_argument("--stored-tree", action="store_true", help="use the checkpoint's tree, not the config's")
    options.add_goal_arguments(parser)
    options.add_unseen_argument(parser)


def run(args: argparse.Namespace) -> None:
    post: PostProcessor | None
    given = {} if args.unseen is None else {"unseen": args.unseen}
    if is_scores_file(args.checkpoint):
        if args.tree:
            raise InputError(f"With saved scores the tree is the first argument, {args.config}. Leave out --tree.")
        out = args.out or f"{Path(args.checkpoint).stem}_calibrated.pth"
        file, taxonomy = options.scores_file(args, args.checkpoint), options.tree_of(args.config, args)
        post = calibrate_scores(taxonomy, file, out, options.goal_of(args) | given)
    else:
        cfg = options.config_of(args)
        if args.tree:
            given["hierarchy"] = options.tree_of(args.tree, args)
        if given:
            cfg.post_processor = {**(cfg.get("post_processor") or {}), **given}
        with brief_output(options.wants_brief(args)):
            out, post = calibrated(cfg, args.checkpoint, args.out, args.tta, args.amp, args.stored_tree)
    if post is not None:
        print(f"{cost_table(post)}\nWrote {out}.")
