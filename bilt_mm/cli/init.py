"""Write a config that trains on a folder of photos."""

import argparse
import re
import shlex
from pathlib import Path

from mmengine.config import DictAction

from bilt_mm.apis.starter import BACKBONES, plan_project
from bilt_mm.errors import InputError
from bilt_mm.files import atomic_path, require_new


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("photos", help="class folders, or train, val and test folders, or pictures that --labels lists")
    parser.add_argument("--labels", metavar="FILE", help="a table with a row for each picture, or COCO's JSON")
    parser.add_argument(
        "--label-options", nargs="+", action=DictAction, metavar="KEY=VALUE", help="how to read that table"
    )
    parser.add_argument(
        "--group-by",
        metavar="COLUMN",
        type=lambda text: int(text) if text.isdecimal() else text,
        help="keep each camera, site or specimen in one split: a column of --labels, or 'folder'",
    )
    parser.add_argument("--tree", help="the taxonomy (default: the nesting of the folders, or the ranks of --labels)")
    parser.add_argument(
        "--tree-options",
        nargs="+",
        action=DictAction,
        metavar="KEY=VALUE",
        help="the options of the tree's reader",
    )
    parser.add_argument("--out", help="the config to write (default: <name of PHOTOS>.py)")
    parser.add_argument("--backbone", choices=BACKBONES, default="resnet18")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--image-size", type=int, help="default: 224, or less if the photos are smaller")


def run(args: argparse.Namespace) -> None:
    photos = Path(args.photos).expanduser()
    out = require_new(args.out or re.sub(r"\W", "_", photos.resolve().name) + ".py")
    if out.suffix != ".py":
        raise InputError(f"--out must end in .py, and {out} does not.")
    if args.epochs < 1 or (args.image_size is not None and args.image_size < 32):
        raise InputError("--epochs must be 1 or more, and --image-size 32 or more.")
    project = plan_project(photos, args.tree, args.tree_options or {}, args.labels, args.label_options, args.group_by)
    with atomic_path(out) as path:
        path.write_text(project.config(args.backbone, args.epochs, args.image_size), encoding="utf-8")

    config, work_dir = shlex.quote(str(out)), Path("work_dirs") / out.stem
    model = shlex.quote(str(work_dir / "calibrated.pth"))
    print(project.describe())
    print(f"\nWrote {out}. Next:")
    print(f"  bilt-mm train {config}")
    print(f"  bilt-mm calibrate {config} {shlex.quote(str(work_dir))} --out {model}")
    print(f"  bilt-mm test {config} {model}")
