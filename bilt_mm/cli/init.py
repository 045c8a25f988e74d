"""Write a config that trains on a folder of photos."""

import argparse
import re
import shlex
from pathlib import Path

from bilt_mm.cli.project_options import add_project_arguments, project_of, recipe_of
from bilt_mm.errors import InputError
from bilt_mm.files import atomic_path, require_new


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_project_arguments(parser)
    parser.add_argument("--out", help="the config to write (default: <name of PHOTOS>.py)")


def run(args: argparse.Namespace) -> None:
    out = require_new(args.out or re.sub(r"\W", "_", Path(args.photos).expanduser().resolve().name) + ".py")
    if out.suffix != ".py":
        raise InputError(f"--out must end in .py, and {out} does not.")
    project = project_of(args)
    recipe = recipe_of(args, project)
    with atomic_path(out) as path:
        path.write_text(project.text(recipe), encoding="utf-8")

    config, work_dir = shlex.quote(str(out)), Path("work_dirs") / out.stem
    model = shlex.quote(str(work_dir / "calibrated.pth"))
    print(project.describe())
    print(f"\nWrote {out}, which trains {recipe.describe()}. Next:")
    print(f"  bilt-mm train {config}")
    print(f"  bilt-mm calibrate {config} {shlex.quote(str(work_dir))} --out {model}")
    print(f"  bilt-mm test {config} {model}")
