"""The flags that several commands share, as MMPretrain's tools spell them."""

import argparse
import os
import sys
from contextlib import AbstractContextManager

from mmengine.config import Config, DictAction

from bilt_mm.engine.configs import load_config
from bilt_mm.engine.fallback_setup import GOAL_KEYS
from bilt_mm.engine.image_record import ALLOW_KEY
from bilt_mm.engine.terminal import brief_output


def add_runner_arguments(parser: argparse.ArgumentParser, or_else: str = "") -> None:
    """The config, and the flags of every command that starts a Runner."""
    parser.add_argument("config", help=f"a config file, or the name of one that comes with bilt_mm{or_else}")
    parser.add_argument("--work-dir", help="where logs and checkpoints go (default: work_dirs/<config name>)")
    parser.add_argument("--amp", action="store_true", help="use mixed precision (bfloat16 on a CPU)")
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


def add_checkpoint_arguments(parser: argparse.ArgumentParser, with_logits: str = "the tree") -> None:
    """Those of a command that runs a checkpoint on a config's images, or takes saved logits."""
    add_runner_arguments(parser, f"; with saved logits, {with_logits}")
    parser.add_argument(
        "checkpoint", help="a checkpoint, or a work_dir for its best or else its last one; or saved logits"
    )
    add_classes_argument(parser)
    add_overlap_argument(parser)


def add_classes_argument(parser: argparse.ArgumentParser) -> None:
    """The flag of every command that takes saved logits."""
    parser.add_argument("--classes", metavar="FILE", help="the name of each column of saved logits, one on each line")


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


def output_for(args: argparse.Namespace) -> AbstractContextManager[None]:
    """Brief output for a person at a terminal, and the full log for a script."""
    return brief_output(sys.stdout.isatty() and not args.verbose)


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
    if ALLOW_KEY in args:
        cfg[ALLOW_KEY] = args.allow_trained_images or bool(cfg.get(ALLOW_KEY))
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
