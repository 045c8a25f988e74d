"""Test a checkpoint."""

import argparse
import json

from bilt_mm.apis import evaluate
from bilt_mm.apis.any_model import evaluate_logits
from bilt_mm.apis.testing import in_plain_words
from bilt_mm.calibration.saved_logits import is_logits_file
from bilt_mm.cli.options import (
    add_checkpoint_arguments,
    add_goal_arguments,
    config_of,
    goal_of,
    output_for,
)
from bilt_mm.engine.unseen import UNSEEN_KEY
from bilt_mm.errors import InputError
from bilt_mm.files import atomic_path
from bilt_mm.inference.any_model import LogitsModel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint_arguments(parser, "the file that calibrate wrote for them")
    parser.add_argument("--out", help="write the predictions (.pkl) or the metrics (.json, .yaml, .pkl) here")
    parser.add_argument("--out-item", choices=["metrics", "pred"], help="what --out holds (default: pred)")
    parser.add_argument("--report", metavar="DIR", help="write DIR/index.html, a page of the results")
    parser.add_argument("--tta", action="store_true", help="average over views: tta_pipeline, or else a flip")
    parser.add_argument("--stored-tree", action="store_true", help="use the checkpoint's tree, not the config's")
    parser.add_argument("--show", action="store_true", help="show the predictions in a window")
    parser.add_argument("--show-dir", help="draw the predictions into this folder")
    parser.add_argument("--interval", type=int, default=1, help="draw every so many images")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds for which each window is shown")
    parser.add_argument(
        "--unseen-classes", action="store_true", help="take classes that the tree lacks, and report them apart"
    )
    add_goal_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if is_logits_file(args.checkpoint):
        _test_logits(args)
        return
    cfg = config_of(args)
    if args.unseen_classes:
        cfg[UNSEEN_KEY] = True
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


def _test_logits(args: argparse.Namespace) -> None:
    if args.out and (args.out_item == "pred" or not args.out.endswith(".json")):
        raise InputError(
            "With saved logits, --out is a .json file of the metrics. `bilt-mm predict` gives the answers."
        )
    model = LogitsModel.load(args.config)
    saved = model.read(args.checkpoint, args.classes)
    metrics = evaluate_logits(model, saved, goal_of(args), args.report, args.unseen_classes)
    if args.out:
        with atomic_path(args.out, keep_earlier=True) as path:
            path.write_text(json.dumps(metrics, indent=1) + "\n")
    print(in_plain_words(metrics, len(saved.files)))
