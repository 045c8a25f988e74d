"""The flags that several commands share, as MMPretrain's tools spell them."""

import argparse
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

from mmengine.config import Config, DictAction
from mmengine.logging import MMLogger

from bilt_mm.calibration.saved_scores import ScoresFile
from bilt_mm.calibration.score_kinds import KINDS
from bilt_mm.engine.configs import load_config
from bilt_mm.engine.image_record import ALLOW_KEY
from bilt_mm.engine.post_processor_config import GOAL_KEYS
from bilt_mm.errors import InputError
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.spec import read_spec

_NETWORK_FLAGS = ("tta", "amp", "stored_tree", "cfg_options", "device", "show", "show_dir", "save_logits")


class _MergingDictAction(DictAction):
    """A flag that is given again adds to what it said before."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        if malformed := [pair for pair in values if "=" not in pair]:
            parser.error(f"{option_string} takes KEY=VALUE, not {malformed[0]!r}")
        earlier = getattr(namespace, self.dest) or {}
        super().__call__(parser, namespace, values, option_string)
        setattr(namespace, self.dest, earlier | getattr(namespace, self.dest))


PAIRS: dict[str, Any] = dict(nargs="+", action=_MergingDictAction, metavar="KEY=VALUE")
"""The settings of a flag that takes a reader's options."""


def add_runner_arguments(parser: argparse.ArgumentParser, or_else: str = "") -> None:
    """The config, and the flags of every command that starts a Runner."""
    parser.add_argument("config", help=f"a config file, or the name of one that comes with bilt_mm{or_else}")
    parser.add_argument("--work-dir", help="where logs and checkpoints go (default: work_dirs/<config name>)")
    parser.add_argument("--amp", action="store_true", help="use mixed precision (bfloat16 on a CPU)")
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: an accelerator, if there is one)")
    parser.add_argument("--no-pin-memory", action="store_true", help="do not pin the data loaders' memory")
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action=DictAction,
        metavar="KEY=VALUE",
        help="override entries of the config",
    )
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument("--local_rank", "--local-rank", type=int, default=0, help=argparse.SUPPRESS)
    add_verbose_argument(parser)


def add_checkpoint_arguments(parser: argparse.ArgumentParser, with_scores: str = "the tree") -> None:
    """Those of a command that runs a checkpoint on a config's images, or takes saved scores."""
    add_runner_arguments(parser, f"; with saved scores, {with_scores}")
    parser.add_argument(
        "checkpoint", help="a checkpoint, or a work_dir for its best or else its last one; or saved scores"
    )
    add_scores_arguments(parser)
    parser.add_argument(
        "--labels", action="append", metavar="FILE", help="a table of file and label, for saved scores that have none"
    )
    add_overlap_argument(parser)


def add_scores_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags of every command that takes saved scores."""
    parser.add_argument("--classes", metavar="FILE", help="the name of each column of saved scores, one on each line")
    parser.add_argument("--by-position", action="store_true", help="unnamed columns are the tree's classes, in order")
    parser.add_argument("--score-kind", choices=KINDS, help="what the saved scores are, if they do not show it")


def add_box_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags of every command that can look at a detector's boxes."""
    parser.add_argument(
        "--boxes", action="append", metavar="FILE", help="look at each animal's box, from MegaDetector's or COCO's JSON"
    )
    parser.add_argument(
        "--box-confidence",
        type=float,
        metavar="SHARE",
        help="the least that counts (default: the file's advice, or 0.2)",
    )


def add_tree_options_argument(parser: argparse.ArgumentParser) -> None:
    """The flag of every command that is given a tree file."""
    parser.add_argument("--tree-options", help="the options of the tree's reader", **PAIRS)


def scores_file(args: argparse.Namespace, path: str) -> ScoresFile:
    """A file of saved scores, with the flags that describe it. A flag that only a network could follow is refused."""
    for name in _NETWORK_FLAGS:
        if getattr(args, name, None):
            raise InputError(f"--{name.replace('_', '-')} is for a network and its pictures, not for saved scores.")
    return ScoresFile(path, args.classes, args.by_position, args.score_kind, getattr(args, "labels", None) or ())


def tree_of(file: str, args: argparse.Namespace) -> Hierarchy:
    """The tree in a file, read with ``--tree-options``."""
    return read_spec({"file": file, **args.tree_options} if args.tree_options else file, "--tree-options")[0]


def add_unseen_argument(parser: argparse.ArgumentParser) -> None:
    """The flag that allows for classes outside the tree."""
    parser.add_argument(
        "--unseen",
        type=float,
        metavar="SHARE",
        help="keep the target if this share, e.g. 0.2, is of classes not in the tree",
    )


def add_verbose_argument(parser: argparse.ArgumentParser) -> None:
    """The flag that turns brief output off."""
    parser.add_argument("--verbose", action="store_true", help="print the full log, which is otherwise in its file")


def wants_brief(args: argparse.Namespace) -> bool:
    """Brief output is for a person at a terminal, and the full log for a script."""
    return sys.stdout.isatty() and not args.verbose


@contextmanager
def reserved_stdout() -> Iterator[TextIO]:
    """Yield the standard output, while prints and MMEngine's log go to the standard error."""
    handlers = MMLogger.get_current_instance().handlers
    streams = {handler: handler.stream for handler in handlers if type(handler) is logging.StreamHandler}
    stdout = sys.stdout
    try:
        for handler in streams:
            handler.stream = sys.stderr
        with redirect_stdout(sys.stderr):
            yield stdout
    finally:
        for handler, stream in streams.items():
            handler.stream = stream


def add_overlap_argument(parser: argparse.ArgumentParser) -> None:
    """The flag of every command that takes a figure from images."""
    parser.add_argument(
        "--allow-trained-images", action="store_true", help="go on even if over 1%% of the images trained the model"
    )


def add_goal_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags that say how cautious a post-processor is."""
    goal = parser.add_mutually_exclusive_group()
    goal.add_argument("--confidence", type=float, help="climb the tree until the posterior reaches this, e.g. 0.9")
    goal.add_argument("--target-accuracy", type=float, help="be correct this often, e.g. 0.95")
    parser.add_argument("--delta", type=float, help="reach the target accuracy with probability 1 - DELTA")


def goal_of(args: argparse.Namespace) -> dict[str, float]:
    """The goal flags that were given."""
    return {key: getattr(args, key) for key in GOAL_KEYS if getattr(args, key, None) is not None}


def config_of(args: argparse.Namespace) -> Config:
    """The config, with the shared flags applied."""
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    cfg = load_config(args.config, args.cfg_options)
    cfg.launcher = args.launcher
    cfg.work_dir = args.work_dir or cfg.work_dir
    if args.device:
        cfg.device = args.device
    if ALLOW_KEY in args:
        cfg[ALLOW_KEY] = args.allow_trained_images or cfg.get(ALLOW_KEY) or False
    if args.no_pin_memory:
        set_on_loaders(cfg, pin_memory=False)
    goal = goal_of(args)
    if goal:
        replaced = GOAL_KEYS if set(goal) != {"delta"} else ()
        kept = {key: value for key, value in (cfg.get("post_processor") or {}).items() if key not in replaced}
        cfg.post_processor = kept | goal
    return cfg


def set_on_loaders(cfg: Config, **options: bool) -> None:
    """Set options on each data loader that the config has."""
    for split in ("train", "val", "test"):
        if cfg.get(f"{split}_dataloader"):
            cfg[f"{split}_dataloader"].update(options)
