"""From photos to a calibrated and tested model. Run again, it goes on where it stopped."""

import argparse
import json
from pathlib import Path

from bilt_mm.apis.fitting import CONFIG, METRICS, MODEL, REPORT, RUN, fit
from bilt_mm.apis.starter import literal
from bilt_mm.apis.verdict import verdict
from bilt_mm.cli.options import add_verbose_argument
from bilt_mm.cli.project_options import add_project_arguments, project_of, recipe_of
from bilt_mm.engine.configs import load_config
from bilt_mm.engine.terminal import brief_output
from bilt_mm.errors import InputError
from bilt_mm.files import atomic_path, require_new
from bilt_mm.report.folder import prepare_folder

_OPTIONS_KEY = "fit_options"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_project_arguments(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help=f"gets {CONFIG}, {MODEL}, {METRICS} and {REPORT}/")
    parser.add_argument("--minutes", type=float, help="choose backbone, size and epochs so as to take about this long")
    add_verbose_argument(parser)


def run(args: argparse.Namespace) -> None:
    folder = Path(args.out).expanduser()
    if args.minutes is not None and (args.epochs is not None or not 0 < args.minutes < float("inf")):
        raise InputError("--minutes must be above 0, and takes the place of --epochs.")
    options = {
        key: value
        for key, value in vars(args).items()
        if value is not None and value is not False and key not in ("command", "started", "out", "verbose")
    }
    options = json.loads(json.dumps(options | {"photos": str(Path(args.photos))}))
    if (folder / CONFIG).exists():
        _require_same(folder, options)
        if (folder / MODEL).exists():
            print(f"{folder / MODEL} is not trained again. If photos or labels have changed, choose another --out.")
    else:
        _write_config(args, folder, options)
    with brief_output(not args.verbose):
        metrics = fit(folder)
    print(f"\n{verdict(folder, metrics)}")


def _write_config(args: argparse.Namespace, folder: Path, options: dict[str, object]) -> None:
    for name in (MODEL, METRICS, RUN):
        require_new(folder / name)
    project = project_of(args)
    print(project.describe(), flush=True)
    project.splits.require_untrained()
    recipe = recipe_of(args, project, args.minutes and args.started + 60 * args.minutes)
    prepare_folder(folder / REPORT)
    record = (
        f"# What `bilt-mm fit` was asked for, by which it knows this run again.\n{_OPTIONS_KEY} = {literal(options)}\n"
    )
    with atomic_path(folder / CONFIG) as path:
        path.write_text(project.text(recipe) + record, encoding="utf-8")
    print(f"\nTraining {recipe.describe()}.", flush=True)


def _require_same(folder: Path, options: dict[str, object]) -> None:
    stored = load_config(folder / CONFIG).to_dict().get(_OPTIONS_KEY)
    if stored is None:
        raise InputError(f"{folder / CONFIG} was not written by fit, and is left as it is. Choose another --out.")
    # The options may be left out the second time.
    if changed := [key for key, value in options.items() if stored.get(key, 0) != value]:
        flag = {"photos": "PHOTOS", "start": "--from"}.get(changed[0], f"--{changed[0].replace('_', '-')}")
        raise InputError(f"{folder} holds a fit with another {flag}. Choose another --out.")
