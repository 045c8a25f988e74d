"""The commands that start a project: demo, tree and init."""

import io
import re
import shlex
import subprocess
import sys

import pytest
from projects import HUES, PATHS, RESNET, config, saved, write_images, write_tree

from bilt_mm.apis import build_runner, load_config
from bilt_mm.apis.demo_run import SAMPLE
from bilt_mm.cli import main
from bilt_mm.hierarchy import as_hierarchy
from bilt_mm.photos.manifest import Manifest

NESTED = {"/".join(path): HUES[path[-1]] for path in PATHS}


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_demo_learns_and_answers_at_several_depths(tmp_path, capsys):
    (tmp_path / "work_dirs/demo").mkdir(parents=True)
    (tmp_path / "work_dirs/demo/mine.txt").touch()
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    assert len(out.splitlines()) < 50
    summary = out.split("test images:")[1]
    assert float(re.search(r"lca/accuracy: ([\d.]+)", summary)[1]) >= 75
    assert {1, 2} <= {line.count(" > ") for line in summary.splitlines()}
    assert [path.name for path in (tmp_path / "work_dirs/demo").iterdir()] == ["mine.txt"]
    assert "<html" in (tmp_path / "work_dirs/demo_2/report/index.html").read_text()
    assert sum(path.stat().st_size for path in SAMPLE.iterdir()) <= 2_000_000


def test_tree_prints_a_file_and_points_out_a_repeated_name(tmp_path, capsys):
    (tmp_path / "tree.csv").write_text("A,B,D,E\nA,C,D,F\n")
    assert main(["tree", "tree.csv", "--options", "header=False"]) == 0
    assert "typo" in capsys.readouterr().out
    assert main(["tree", "absent.csv"]) == 1
    assert "absent.csv: There is no such file" in capsys.readouterr().err


def test_tree_lists_a_configs_gaps(tmp_path, capsys):
    write_images(tmp_path / "train", {"1": 0, "2": 0, "low": 0, "eleven": 0}, count=3)
    assert main(["tree", saved(config(tmp_path, dict(paths=PATHS)), tmp_path / "config.py")]) == 1
    out = capsys.readouterr().out
    assert "classes without images: 10, 3" in out
    assert "images without a class in the tree: eleven (3)" in out
    assert "images labelled with an inner node: low (3)" in out


def test_the_commands_that_init_prints_run(tmp_path, capsys):
    photos = write_images(tmp_path / "it's {{ fileDirname }} $HOME", NESTED, count=10, size=40)
    assert main(["init", photos.name, "--out", "photos.py", "--epochs", "1", *RESNET]) == 0
    commands = [shlex.split(line)[1:] for line in capsys.readouterr().out.splitlines() if "  bilt-mm " in line]
    offline = ["--cfg-options", "model.backbone.init_cfg=None", "post_processor.target_accuracy=0.5"]
    offline += [f"{split}_dataloader.num_workers=0" for split in ("train", "val", "test")]
    assert [main([*command, *offline]) for command in commands] == [0, 0, 0]
    assert "fallback/accuracy" in capsys.readouterr().out

    runner = build_runner(load_config("photos.py"))
    splits = [loader.dataset for loader in (runner.train_dataloader, runner.val_dataloader, runner.test_dataloader)]
    files = [dataset.get_data_info(index)["img_path"] for dataset in splits for index in range(len(dataset))]
    assert len(set(files)) == len(files) == 40
    assert runner.model.head.hierarchy.level_sizes == [2, 4]


def test_init_finds_splits_and_cuts_a_larger_tree_down(tmp_path):
    write_images(tmp_path / "photos/Train", HUES)
    write_images(tmp_path / "photos/valid", {"1": 0})
    write_tree(tmp_path / "tree.txt", [*PATHS, ("other", "unseen")])
    assert main(["init", "photos", "--tree", "tree.txt"]) == 0
    cfg = load_config("photos.py")
    assert sorted(as_hierarchy(cfg.model.head.hierarchy).classes) == sorted(HUES)
    assert as_hierarchy(cfg.taxonomy).classes == [*HUES, "unseen"]
    manifest = Manifest.read(cfg.pictures)
    folders = {(split, file.split("/")[1]) for split, file in zip(manifest.splits, manifest.files, strict=True)}
    assert folders == {("train", "Train"), ("test", "Train"), ("val", "valid")}


def test_a_class_called_train_is_no_split(tmp_path):
    write_images(tmp_path / "photos", {"train": 0, "bus": 0.5})
    assert main(["init", "photos", *RESNET]) == 0
    assert as_hierarchy(load_config("photos.py").hierarchy).classes == ["bus", "train"]


def test_init_writes_nothing_for_labels_it_cannot_match_and_overwrites_nothing(tmp_path, capsys):
    write_images(tmp_path / "photos", {"1": 0, "twelve": 0})
    assert main(["init", "photos", "--tree", write_tree(tmp_path / "tree.txt"), *RESNET]) == 1
    assert "'twelve'" in capsys.readouterr().err
    assert not (tmp_path / "photos.py").exists()
    (tmp_path / "photos.py").write_text("mine")
    assert main(["init", "photos", *RESNET]) == 1
    assert (tmp_path / "photos.py").read_text() == "mine"


def test_an_unknown_config_lists_the_known_ones(capsys):
    assert main(["train", "nothing.py"]) == 1
    assert "bilt_r50_aircraft" in capsys.readouterr().err


def test_a_reader_that_stops_early_gets_no_traceback(tmp_path):
    tree = write_tree(tmp_path / "tree.txt", [("group", f"class {index}") for index in range(20_000)])
    command = f"{shlex.join([sys.executable, '-m', 'bilt_mm', 'tree', tree, '--all'])} | head -n 1"
    result = subprocess.run(["bash", "-o", "pipefail", "-c", command], capture_output=True, encoding="utf-8")
    assert result.returncode == 141
    assert result.stdout == "└── group\n"
    assert "BrokenPipe" not in result.stderr


def test_names_that_the_output_cannot_encode_are_escaped(tmp_path, monkeypatch):
    (tmp_path / "tree.txt").write_text("thé > vert\nthé > noir", encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    assert main(["tree", "tree.txt"]) == 0
    assert rb"th\xe9" in sys.stdout.buffer.getvalue()
