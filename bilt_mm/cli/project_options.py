"""The flags that say where the photos and labels are, and how to train on them."""

import argparse
from dataclasses import replace
from pathlib import Path

from mmengine.config import DictAction

from bilt_mm.apis.pacing import with_best_precision, within
from bilt_mm.apis.recipes import DEFAULT_BACKBONE, Recipe
from bilt_mm.apis.setting_aside import Unseen
from bilt_mm.apis.starter import Project, plan_project
from bilt_mm.cli.options import add_unseen_argument
from bilt_mm.engine.checkpoints import Checkpoint
from bilt_mm.engine.terminal import brief_output
from bilt_mm.errors import InputError


def add_label_arguments(parser: argparse.ArgumentParser) -> None:
    """Those that find the labels and the tree."""
    pairs = dict(nargs="+", action=DictAction, metavar="KEY=VALUE")
    parser.add_argument("--labels", metavar="FILE", help="a table with a row for each picture, or COCO's JSON")
    parser.add_argument("--label-options", help="how to read that table", **pairs)  # type: ignore[arg-type]
    parser.add_argument(
        "--group-by",
        metavar="COLUMN",
        type=lambda text: int(text) if text.isdecimal() else text,
        help="keep each camera, site or specimen in one split: a column of --labels, or 'folder'",
    )
    parser.add_argument("--tree", help="the taxonomy (default: the nesting of the folders, or the ranks of --labels)")
    parser.add_argument("--tree-options", help="the options of the tree's reader", **pairs)  # type: ignore[arg-type]


def add_project_arguments(parser: argparse.ArgumentParser) -> None:
    """Those that ``init`` and ``fit`` share."""
    parser.add_argument("photos", help="class folders, or train, val and test folders, or pictures that --labels lists")
    add_label_arguments(parser)
    parser.add_argument(
        "--backbone", help=f"any timm model (default: {DEFAULT_BACKBONE}); or resnet18 or resnet50, with BiLT's head"
    )
    parser.add_argument("--epochs", type=int, help="default: by the number of photos, and fewer on a CPU")
    parser.add_argument("--image-size", type=int, help="default: 160 on a CPU, else 224, or less for small photos")
    parser.add_argument("--balance", action="store_true", help="aim for mean recall: rare classes count as much")
    parser.add_argument("--from", dest="start", metavar="CHECKPOINT", help="fine-tune it, even if the tree has changed")
    add_unseen_argument(parser)
    parser.add_argument("--min-pictures", type=int, metavar="N", help="set aside classes with fewer, as unseen")
    parser.add_argument("--set-aside", type=int, metavar="N", help="set so many more aside, drawn by lot")
    parser.add_argument("--seed", type=int, help="of the training; the splits do not depend on it")


def project_of(args: argparse.Namespace) -> Project:
    """The project that the flags describe."""
    if (args.epochs is not None and args.epochs < 1) or (args.image_size is not None and args.image_size < 32):
        raise InputError("--epochs must be 1 or more, and --image-size 32 or more.")
    photos = Path(args.photos).expanduser()
    unseen = Unseen(args.unseen, args.min_pictures or 0, args.set_aside or 0)
    start = Checkpoint.read(args.start) if args.start else None
    project = plan_project(
        photos, args.tree, args.tree_options or {}, args.labels, args.label_options, args.group_by, unseen, start
    )
    project.seed = args.seed or 0
    return project


def recipe_of(args: argparse.Namespace, project: Project, deadline: float | None = None) -> Recipe:
    """The recipe that the flags leave open; with a ``deadline``, the best that ends by then."""
    backbone, size = args.backbone, args.image_size
    if project.start:
        own, own_size = _network_in(project.start)
        if backbone not in (None, own):
            raise InputError(f"{args.start} holds a {own}, not a {backbone}. Leave out --backbone.")
        backbone, size = own, size or own_size
    recipe = Recipe.usual(backbone, size, args.epochs, project.size("train"), project.side)
    recipe = replace(recipe, balance=args.balance)
    with brief_output():
        if deadline is None:
            return with_best_precision(project, recipe)
        return within(project, deadline, recipe, backbone, size)


def _network_in(checkpoint: Checkpoint) -> tuple[str, int | None]:
    cfg = checkpoint.config
    backbone = (cfg.get("model") or {}).get("backbone") or {}
    if backbone.get("type") == "TimmFeatures":
        return backbone["model_name"], backbone.get("image_size")
    if backbone.get("type") == "ResNet" and backbone.get("depth") in (18, 50):
        return f"resnet{backbone['depth']}", cfg.get("image_size")
    raise InputError(f"init and fit did not make {checkpoint.path}. Fine-tune it with load_from in its own config.")
