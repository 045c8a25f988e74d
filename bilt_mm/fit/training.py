"""Training, calibrating and testing in a row."""

from pathlib import Path
from typing import Any

from mmengine.config import Config

from bilt_mm.engine.work_dir import latest_checkpoint
from bilt_mm.messages import tell


def train_calibrate_test(cfg: Config, model: Path, report: Path) -> dict[str, Any]:
    """Unless ``model`` exists, train from wherever ``cfg.work_dir`` stopped, and calibrate. Then test it."""
    from bilt_mm.apis import build_runner, calibrate, evaluate

    if not model.exists():
        training = cfg.copy()
        if latest := latest_checkpoint(cfg.work_dir):
            tell(f"Going on from {latest}.")
            training.resume, training.load_from = True, latest
            # The backbone's first weights would be downloaded only to be replaced.
            training.model = {**cfg.model, "backbone": {**cfg.model.backbone, "init_cfg": None}}
        build_runner(training).train()
        calibrate(cfg, cfg.work_dir, model)
    return evaluate(cfg, model, report=report)
