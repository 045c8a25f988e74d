"""Test a checkpoint."""

import argparse

from bilt_mm.apis import evaluate
from bilt_mm.cli.options import (
    add_checkpoint_arguments,
    add_goal_arguments,
    config_of,
    output_for,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint_arguments(parser)
    parser.add_argument("--out", help="write the predictions (.pkl) or the metrics (.json, .yaml, .pkl) here")
    parser.add_argument("--out-item", choices=["metrics", "pred"], help="what --out holds (default: pred)")
    parser.add_argument("--report", metavar="DIR", help="write DIR/index.html, a page of the results")
    parser.add_argument("--tta", action="store_true", help="average over views: tta_pipeline, or else a flip")
    parser.add_argument("--stored-tree", action="store_true", help="use the checkpoint's tree, not the config's")
    parser.add_argument("--show", action="store_true", help="show the predictions in a window")
    parser.add_argument("--show-dir", help="draw the predictions into this folder")
    parser.add_argument("--interval", type=int, default=1, help="draw every so many images")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds for which each window is shown")
    add_goal_arguments(parser)


def run(args: argparse.Namespace) -> None:
    cfg = config_of(args)
    if args.show or args.show_dir:
        shown = dict(show=args.show, out_dir=args.show_dir, interval=args.interval, wait_time=args.wait_time)
        cfg.merge_from_dict({"default_hooks.visualization": dict(type="TreeVisualizationHook", enable=True, **shown)})
        cfg.visualizer = cfg.get("visualizer") or dict(type="UniversalVisualizer")
    with output_for(args):
        evaluate(
            cfg,
            args.checkpoint,
            args.out,
            args.out_item,
            args.report,
            tta=args.tta,
            amp=args.amp,
            stored_tree=args.stored_tree,
        )
