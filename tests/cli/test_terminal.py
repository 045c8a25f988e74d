"""What a person sees, and what a script does."""

import re
import sys

import pytest
from projects import HUES, PATHS, config, saved, write_images

from bilt_mm.cli import main


@pytest.fixture
def commands(tmp_path):
    for split in ("train", "val", "test"):
        write_images(tmp_path / split, HUES, count=12)
    (tmp_path / "val/1/cut.png").touch()
    cfg = config(tmp_path, dict(paths=PATHS), epochs=4)
    cfg.train_cfg.val_interval = 2
    path, model = saved(cfg, tmp_path / "config.py"), f"{tmp_path}/model.pth"
    return [["train", path], ["calibrate", path, cfg.work_dir, "--out", model], ["test", path, model]]


def outputs(commands, capsys, *flags):
    found = []
    for command in commands:
        assert main([*command, *flags]) == 0
        out, err = capsys.readouterr()
        found.append(err + out)
    return found


def test_a_terminal_gets_a_few_plain_lines_and_the_file_gets_the_log(commands, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    training, calibrating, testing = outputs(commands, capsys)
    assert [line.split(":")[0] for line in training.splitlines() if "loss" in line] == [
        f"Epoch {n}/4" for n in (1, 2, 3, 4)
    ]
    assert "Warning: Left out 1 picture" in training
    assert "95% right (chosen)" in calibrating
    assert re.search(r"The best class is right for +100.0%", testing)
    assert sum(len(out.splitlines()) for out in (training, calibrating, testing)) < 30
    assert any("Epoch(val) [4]" in log.read_text() for log in tmp_path.glob("run/*/*.log"))
    assert "Epoch(test)" in outputs(commands[2:], capsys, "--verbose")[0]


def test_a_pipe_gets_the_log(commands, capsys):
    training, calibrating, testing = outputs(commands, capsys)
    assert "Epoch(train) [4]" in training
    assert "Wrote " in calibrating.splitlines()[-1]
    assert "lca/accuracy: 100.0000" in testing.splitlines()[-1]
