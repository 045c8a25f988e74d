"""Training, calibrating and testing in a row, going on from wherever an earlier call stopped."""

import json
import os
from pathlib import Path
from typing import Any

from mmengine.config import Config

from bilt_mm.apis.calibrating import calibrate
from bilt_mm.apis.running import build_runner
from bilt_mm.apis.testing import evaluate
from bilt_mm.engine.checkpoints import Checkpoint
from bilt_mm.engine.configs import load_config
from bilt_mm.engine.image_record import ALLOW_KEY
from bilt_mm.engine.terminal import show
from bilt_mm.engine.work_dir import latest_checkpoint
from bilt_mm.errors import InputError
from bilt_mm.files import atomic_path
from bilt_mm.report.folder import DATA

CONFIG, MODEL, METRICS, REPORT, RUN = "config.py", "model.pth", "metrics.json", "report", "run"
_DECISIVE = ("model", "train_dataloader", "train_cfg", "optim_wrapper", "param_scheduler", "post_processor")


def fit(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """Make what ``folder`` still lacks of ``model.pth``, ``metrics.json`` and ``report/``, from its ``config.py``.

    Returns:
        The test's metrics.
    """
    folder = Path(folder)
    cfg = load_config(folder / CONFIG, {"work_dir": str(folder / RUN)})
    cfg[ALLOW_KEY] = bool(cfg.get(ALLOW_KEY))
    is_new = not (folder / MODEL).exists()
    if is_new:
        training = cfg.copy()
        if latest := latest_checkpoint(cfg.work_dir):
            show(f"Going on from {latest}.")
            training.resume, training.load_from = True, latest
        build_runner(training).train()
        calibrate(cfg, cfg.work_dir, folder / MODEL)
    else:
        _require_unchanged(cfg, folder)
    if is_new or not ((folder / METRICS).exists() and (folder / REPORT / DATA).exists()):
        metrics = evaluate(cfg, folder / MODEL, report=folder / REPORT)
        with atomic_path(folder / METRICS, keep_earlier=True) as path:
            path.write_text(json.dumps(metrics, indent=1) + "\n")
    return json.loads((folder / METRICS).read_text())


def _require_unchanged(cfg: Config, folder: Path) -> None:
    stored, now = Checkpoint.read(folder / MODEL).config, cfg.to_dict()
    for key in _DECISIVE:
        if json.dumps(stored.get(key), sort_keys=True, default=str) != json.dumps(
            now.get(key), sort_keys=True, default=str
        ):
            redo = f"{folder / MODEL}" if key == "post_processor" else f"{folder / MODEL} and {folder / RUN}"
            raise InputError(
                f"{folder / CONFIG} has changed its {key} since the model was made. Move {redo} away first."
            )
