"""Write a checkpoint as ONNX, with its labels and preprocessing beside it."""

import argparse

from bilt_mm.cli.options import add_goal_arguments, goal_of, reserved_stdout
from bilt_mm.inference import export_onnx
from bilt_mm.inference.export import decoder_beside


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a checkpoint, or a work_dir for its best or else its last one")
    parser.add_argument("--out", help="the new .onnx file (default: <checkpoint>.onnx); the .json goes beside it")
    parser.add_argument("--config", help="use this config, not the checkpoint's: for modules of your own")
    add_goal_arguments(parser)


def run(args: argparse.Namespace) -> int:
    with reserved_stdout():
        model_file, manifest_file = export_onnx(args.checkpoint, args.out, args.config, **goal_of(args))
    print(
        f"Wrote {model_file}, its labels and steps to {manifest_file}, and its decoder to {decoder_beside(model_file)}."
    )
    return 0
