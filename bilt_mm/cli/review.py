"""Rank the labels that may be wrong, or the pictures that a model is unsure of, on a page for correcting them."""

import argparse
import shlex
from pathlib import Path

from bilt_mm.apis.recipes import DEFAULT_BACKBONE, usable_size
from bilt_mm.apis.sources import find_sources
from bilt_mm.calibration.saved_logits import SavedLogits, is_logits_file
from bilt_mm.cli.options import add_classes_argument
from bilt_mm.cli.project_options import add_label_arguments
from bilt_mm.engine.checkpoints import Checkpoint
from bilt_mm.engine.image_record import recorded_images
from bilt_mm.errors import InputError
from bilt_mm.hierarchy import as_hierarchy
from bilt_mm.inference import HierarchicalInferencer
from bilt_mm.inference.any_model import LogitsModel
from bilt_mm.photos.class_folders import BY_FOLDER
from bilt_mm.photos.listing import picture_names
from bilt_mm.review.doubts import Doubts
from bilt_mm.review.judging import by_logits, by_model, by_probe
from bilt_mm.review.output import GROUP_HEADING, PAGE, TABLE, write_review
from bilt_mm.review.subjects import Subjects

_MOST_SHOWN = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("photos", help="photos as `fit` takes them, a folder of unlabelled ones, or saved logits")
    parser.add_argument("--out", required=True, metavar="DIR", help=f"gets {TABLE} and {PAGE}")
    add_label_arguments(parser)
    parser.add_argument("--model", metavar="CHECKPOINT", help="judge by it (default: by cross-validation)")
    parser.add_argument("--unlabelled", action="store_true", help="the subfolders are no classes")
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE, help="the timm model for the cross-validation")
    parser.add_argument("--image-size", type=int, default=160, help="for the cross-validation (default: 160)")
    parser.add_argument("--shown", type=int, default=500, metavar="N", help="pictures on the page (default: 500)")
    add_classes_argument(parser)


def run(args: argparse.Namespace) -> None:
    if not 1 <= args.shown <= _MOST_SHOWN or args.image_size < 32:
        raise InputError(f"--shown must be from 1 to {_MOST_SHOWN:,}, and --image-size 32 or more.")
    folder, by_column = Path(args.out).expanduser(), args.group_by not in (None, *BY_FOLDER)
    folder.mkdir(parents=True, exist_ok=True)
    subjects, doubts = (_of_logits if is_logits_file(args.photos) else _of_photos)(args)
    write_review(folder, subjects, doubts, args.shown, by_column)
    judged = len(doubts.ranking())
    if subjects.labels:
        doubted = int(((doubts.own < doubts.probabilities[:, 0]) & doubts.scores.isfinite()).sum())
        print(f"For {doubted:,} of {judged:,} pictures another class is likelier than the label.")
    print(f"{folder / TABLE} ranks {judged:,} pictures. Open {folder / PAGE} to go through the first of them.")
    if not is_logits_file(args.photos):
        command = ["bilt-mm", "fit", args.photos, "--labels", "labels.csv", *["--tree", args.tree] * bool(args.tree)]
        command += ["--tree-options"] * bool(args.tree and args.tree_options)
        command += [f"{key}={value}" for key, value in ((args.tree and args.tree_options) or {}).items()]
        command += ["--group-by", GROUP_HEADING if by_column else args.group_by] * (args.group_by is not None)
        print(f"The page saves labels.csv, for: {shlex.join(command)} --out DIR")


def _of_photos(args: argparse.Namespace) -> tuple[Subjects, Doubts]:
    root = Path(args.photos).expanduser()
    if not root.is_dir():
        raise InputError(f"{root} is not a folder.")
    if args.unlabelled or not (args.labels or args.tree or any(inner for inner, _ in picture_names(root))):
        if not args.model:
            raise InputError("Pictures without class folders or --labels need a model: give --model CHECKPOINT.")
        model = HierarchicalInferencer(args.model)
        subjects = Subjects.unlabelled(root, model.tree)
        return subjects, by_model(subjects, model, None)
    sources = find_sources(root, args.tree, args.tree_options or {}, args.labels, args.label_options, args.group_by)
    print("\n".join(sources.notes), flush=True)
    if not args.model:
        size, subjects = usable_size(args.backbone, args.image_size), Subjects.labelled(root, sources, sources.tree)
        return subjects, by_probe(subjects, args.backbone, size)
    checkpoint = Checkpoint.read(args.model, local=True)
    model = HierarchicalInferencer(checkpoint)
    subjects = Subjects.labelled(root, sources, model.tree)
    if max(subjects.nodes) < 0:
        raise InputError("The model has none of these classes. If the folders are no classes, give --unlabelled.")
    return subjects, by_model(subjects, model, recorded_images(checkpoint.content).get("trained"))


def _of_logits(args: argparse.Namespace) -> tuple[Subjects, Doubts]:
    if args.labels or bool(args.model) == bool(args.tree):
        raise InputError("Saved logits hold their own labels, and need either --tree or, from calibrate, --model.")
    if args.model:
        model = LogitsModel.load(args.model)
        return by_logits(model.read(args.photos, args.classes), model)
    tree = as_hierarchy({"file": args.tree, **args.tree_options} if args.tree_options else args.tree)
    return by_logits(SavedLogits.read(args.photos, "test", args.classes), tree)
