"""The launch scripts on two ranks, and MMPretrain's own scripts."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import layouts
import mmpretrain
import pytest
import torch
from projects import HUES, PATHS, config, evaluate, saved, weights, write_images

from bilt_mm.apis import calibrate
from bilt_mm.cli import main
from bilt_mm.models.calibration import CALIBRATION_KEY, Calibration

TOOLS = Path(__file__).parents[1] / "tools"
STOCK_TOOLS = Path(mmpretrain.__file__).parent / ".mim" / "tools"


def run(folder, *command):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    environment = os.environ | {"PYTHON": sys.executable, "PORT": str(port)}
    result = subprocess.run(
        list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result.stdout


def test_the_aircraft_config_on_two_ranks(tmp_path):
    layouts.write_aircraft(tmp_path / "data/fgvc-aircraft-2013b", per_split=65)
    small = tmp_path / "small.py"
    small.write_text(
        f"_base_ = {str(TOOLS.parent / 'configs/bilt_r50_aircraft.py')!r}\n"
        "model = dict(backbone=dict(_delete_=True, type='SmallConvNet', widths=[4], depths=[1]),\n"
        "             neck=dict(in_channels=4))\n"
        "train_cfg = dict(max_epochs=1)\n"
    )
    log = run(tmp_path, TOOLS / "dist_train.sh", small, 2)
    assert "2 rank(s) of 32 images keep the recipe's total of 64" in log
    validated = log[log.rindex("lca/accuracy:") :].split("data_time")[0]
    # The validation set of 65 does not divide by two, and is scored as one rank scores it.
    assert validated in run(
        tmp_path,
        sys.executable,
        TOOLS / "test.py",
        small,
        "work_dirs/small",
        "--cfg-options",
        "test_dataloader.dataset.split=val",
        "--allow-trained-images",
    )


def test_two_ranks_calibrate_and_test_as_one_does(tmp_path):
    for split, count in (("train", 8), ("val", 21), ("test", 9)):
        write_images(tmp_path / split, dict(list(HUES.items())[: 4 if split == "train" else 3]), count, noise=70)
    cfg = config(tmp_path, dict(paths=PATHS), epochs=2)
    path, checkpoint = saved(cfg, tmp_path / "config.py"), tmp_path / "run/epoch_2.pth"
    run(tmp_path, sys.executable, STOCK_TOOLS / "train.py", path)

    run(
        tmp_path,
        TOOLS / "dist_calibrate.sh",
        path,
        checkpoint,
        2,
        "--out",
        "two.pth",
        "--target-accuracy",
        0.8,
    )
    cfg.post_processor = dict(target_accuracy=0.8)
    with pytest.warns(UserWarning, match="absent"):
        one = calibrate(cfg, checkpoint)
    fitted = [Calibration.unpack(weights(file)[CALIBRATION_KEY]).post_processor for file in (one, tmp_path / "two.pth")]
    torch.testing.assert_close(*(each.state()["tensors"] for each in fitted), atol=1e-2, rtol=1e-2)

    expected = pytest.approx(evaluate(cfg, one))
    flags = ["--out-item", "metrics", "--out"]
    run(tmp_path, TOOLS / "dist_test.sh", path, one, 2, *flags, "two.json", "--report", "two")
    assert main(["test", path, str(one), "--report", str(tmp_path / "one")]) == 0
    reports = [json.loads((tmp_path / name / "report.json").read_text()) for name in ("one", "two")]
    assert reports[0]["confusion"] == reports[1]["confusion"]
    assert json.loads((tmp_path / "two.json").read_text()) == expected
    run(tmp_path, sys.executable, STOCK_TOOLS / "test.py", path, one, *flags, "stock.json")
    assert json.loads((tmp_path / "stock.json").read_text()) == expected
