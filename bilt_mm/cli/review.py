"""Rank the labels that may be wrong, or the pictures that a model is unsure of, on a page for correcting them."""

import argparse
from pathlib import Path

from bilt_mm.calibration.saved_scores import is_scores_file
from bilt_mm.cli.options import add_scores_arguments, scores_file
from bilt_mm.cli.project_options import add_label_arguments, given_options
from bilt_mm.errors import InputError
from bilt_mm.messages import counted, shell_words
from bilt_mm.models.backbones.timm_features import DEFAULT_BACKBONE
from bilt_mm.photos.labelling import PhotoOptions
from bilt_mm.review.review_files import PAGE, SAVED, TABLE, fit_command, write_review
from bilt_mm.review.reviewing import review, review_scores

_MOST_SHOWN = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("photos", nargs="+", help="photos as `fit` takes them, unlabelled ones, or saved scores")
    parser.add_argument("--out", required=True, metavar="DIR", help=f"gets {TABLE} and {PAGE}")
    add_label_arguments(parser)
    parser.add_argument("--model", metavar="CHECKPOINT", help="rank by it (default: by cross-validation)")
    parser.add_argument("--unlabelled", action="store_true", help="the subfolders are no classes")
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE, help="the timm model for the cross-validation")
    parser.add_argument("--image-size", type=int, default=160, help="for the cross-validation (default: 160)")
    parser.add_argument("--shown", type=int, default=500, metavar="N", help="pictures on the page (default: 500)")
    add_scores_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if not 1 <= args.shown <= _MOST_SHOWN or args.image_size < 32:
        raise InputError(f"--shown must be from 1 to {_MOST_SHOWN:,}, and --image-size 32 or more.")
    folder, options = Path(args.out).expanduser(), PhotoOptions(**given_options(args, PhotoOptions))
    folder.mkdir(parents=True, exist_ok=True)
    if len(args.photos) == 1 and is_scores_file(args.photos[0]):
        result = review_scores(scores_file(args, args.photos[0]), options, args.model)
    else:
        result = review(options, args.model, args.unlabelled, args.backbone, args.image_size)
    write_review(folder, result, args.shown)
    ranked = counted(len(result.priorities.ranking()), "picture")
    if result.is_labelled:
        print(f"For {result.priorities.count_outvoted():,} of {ranked} another class is likelier than the label.")
    print(f"{folder / TABLE} ranks {ranked}. Open {folder / PAGE} to go through the first of them.")
    if result.roots:
        print(f"The page saves {SAVED}, for: {shell_words(fit_command(options))}")
