"""Test a checkpoint."""

import argparse
import os
from typing import Any

import mmengine
from mmengine.dist import is_main_process
from mmengine.evaluator import DumpResults
from mmengine.logging import print_log

from bilt_mm.apis.checkpoints import find_checkpoint
from bilt_mm.apis.running import build_test_runner
from bilt_mm.cli.options import add_goal_arguments, add_overlap_argument, add_runner_arguments, config_of
from bilt_mm.errors import InputError
from bilt_mm.files import atomic_path
from bilt_mm.report import add_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_runner_arguments(parser)
    add_overlap_argument(parser)
    parser.add_argument("checkpoint", help="a checkpoint, or a work_dir for its best or else its last one")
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
    _check_out(args.out, args.out_item)
    cfg = config_of(args)
    if args.show or args.show_dir:
        shown = dict(show=args.show, out_dir=args.show_dir, interval=args.interval, wait_time=args.wait_time)
        cfg.merge_from_dict({"default_hooks.visualization": dict(type="TreeVisualizationHook", enable=True, **shown)})
        cfg.visualizer = cfg.get("visualizer") or dict(type="UniversalVisualizer")
    checkpoint = find_checkpoint(args.checkpoint)
    runner = build_test_runner(cfg, checkpoint, tta=args.tta, amp=args.amp, stored_tree=args.stored_tree)
    if args.out and args.out_item != "metrics":
        runner.test_evaluator.metrics.append(_DumpPredictions(args.out))
    if args.report:
        add_report(runner, args.report)
    metrics = runner.test()
    if args.out_item == "metrics" and is_main_process():
        _dump(metrics, args.out)


class _DumpPredictions(DumpResults):
    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        _dump(results, self.out_file_path)
        return {}


def _dump(content: Any, out: str) -> None:
    note = " The file of that name is kept beside it, with .earlier in its name." if os.path.exists(out) else ""
    with atomic_path(out, keep_earlier=True) as path:
        mmengine.dump(content, path)
    print_log(f"Results has been saved to {out}.{note}", logger="current")


def _check_out(out: str | None, item: str | None) -> None:
    suffixes = (".json", ".yaml", ".yml", ".pkl", ".pickle") if item == "metrics" else (".pkl", ".pickle")
    if item and not out:
        raise InputError("--out-item needs --out FILE.")
    if out and not out.endswith(suffixes):
        raise InputError(f"--out must end in {' or '.join(suffixes)}. For the metrics, add --out-item metrics.")
