"""Interruptions, second runs, divergence, and other runners."""

import argparse
import json
import os
import pickle
import resource
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.runner import FlexibleRunner, Runner
from mmpretrain import ImageClassificationInferencer
from mmpretrain.registry import MODELS
from projects import (
    HUES,
    PATHS,
    config,
    evaluate,
    flat_head,
    loader,
    log_of,
    saved,
    train,
    weights,
    write_images,
    write_tree,
)

from bilt_mm import Hierarchy
from bilt_mm.apis import build_runner, load_config
from bilt_mm.checkpoints import Checkpoint, find_checkpoint
from bilt_mm.cli import main
from bilt_mm.engine import work_dir
from bilt_mm.errors import ClassMatchError, InputError, TrainingError
from bilt_mm.hierarchy.labels import Labels

TREE = dict(paths=PATHS)


@pytest.fixture
def root(tmp_path):
    for split in ("train", "val", "test"):
        write_images(tmp_path / split, HUES)
    return tmp_path


def every_epoch(root, epochs=4, **entries):
    cfg = config(root, TREE, epochs=epochs, **entries)
    cfg.train_cfg.val_interval = 1
    cfg.default_hooks.checkpoint = dict(type="CheckpointHook", save_best="lca/accuracy")
    return cfg


class At(Hook):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter == self.step:
            self.action(runner)


def interrupt(runner):
    raise KeyboardInterrupt


def train_with(cfg, hook):
    runner = build_runner(cfg)
    runner.register_hook(hook)
    runner.train()
    return runner


@pytest.mark.parametrize(("workers", "runner_type"), [(0, "Runner"), (2, "Runner"), (0, "FlexibleRunner")])
def test_a_resumed_run_ends_with_the_same_weights_even_in_a_moved_folder(root, workers, runner_type):
    cfg = every_epoch(root, runner_type=runner_type)
    cfg.train_dataloader.dataset.pipeline.insert(1, dict(type="RandomResizedCrop", scale=8))
    cfg.model.train_cfg = dict(augments=dict(type="Mixup", alpha=0.5))
    for split in ("train", "val"):
        cfg[f"{split}_dataloader"].update(num_workers=workers, persistent_workers=workers > 0)
    train(cfg)
    cfg.work_dir = str(root / "cut")
    for step in (5, 10):
        with pytest.raises(KeyboardInterrupt):
            train_with(cfg, At(step, interrupt))
        cfg.resume = True
    cfg.work_dir = str((root / "cut").rename(root / "moved"))
    train(cfg)
    torch.testing.assert_close(weights(root / "moved/epoch_4.pth"), weights(root / "run/epoch_4.pth"), atol=0, rtol=0)
    assert {path.name for path in root.glob("moved/*.pth")} == {path.name for path in root.glob("run/*.pth")}


def test_resuming_from_a_best_checkpoint_says_what_starts_afresh_and_keeps_the_run(root):
    cfg = every_epoch(root, epochs=2)
    cfg.load_from = train(cfg)
    before = {path.name: path.read_bytes() for path in root.glob("run/*.pth")}
    cfg.resume, cfg.train_cfg.max_epochs = True, 3
    runner = build_runner(cfg)
    runner.train()
    assert "holds no optimiser" in log_of(runner)
    assert {path.name: path.read_bytes() for path in root.glob("run/earlier_run_1/*")} == before
    assert "best_" in find_checkpoint(root / "run")


def test_resuming_into_another_folder_leaves_the_first_ones_best(root):
    cfg = every_epoch(root, epochs=1, optim_wrapper=dict(optimizer=dict(type="SGD", lr=1e-3)), param_scheduler=None)
    best = train(cfg)
    cfg.merge_from_dict(dict(resume=True, load_from=str(root / "run/epoch_1.pth"), work_dir=str(root / "other")))
    cfg.train_cfg.max_epochs = 12
    assert Path(train(cfg)).name != Path(best).name
    assert os.path.exists(best)


def test_a_second_training_is_kept_out_while_the_first_runs(root, monkeypatch):
    monkeypatch.setattr(work_dir, "_SECONDS_TO_WAIT", 0)
    cfg = every_epoch(root, epochs=1)
    with pytest.raises(InputError, match="Another training is running"):
        train_with(cfg, At(1, lambda _: train(cfg)))
    assert train(cfg)


@pytest.mark.parametrize("step", [9, 11], ids=["within an epoch", "before saving"])
def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(root, step):
    def spoil(runner):
        runner.model.head.fc.weight.register_hook(lambda gradient: gradient * torch.nan)

    with pytest.raises(TrainingError, match=r"NaN.*run/epoch_2\.pth"):
        train_with(every_epoch(root), At(step, spoil))
    assert all(tensor.isfinite().all() for path in root.glob("run/*.pth") for tensor in weights(path).values())


def test_a_full_disk_gets_one_line(root, capsys):
    cfg = every_epoch(root, epochs=1)
    cfg.model.backbone.update(widths=[8, 1024, 8], depths=[1, 1, 1])
    path, limits = saved(cfg, root / "config.py"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        assert main(["train", path]) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert capsys.readouterr().err == f"bilt-mm train: error: [Errno 27] File too large: '{root}/run/epoch_1.pth'\n"


def test_outputs_are_written_again_and_nothing_is_replaced(root, monkeypatch):
    monkeypatch.chdir(root)
    cfg = config(root, TREE)
    checkpoint, path = train(cfg), Path(saved(cfg, "config.py"))
    path.write_text(mine := f"# Mine.\n{path.read_text()}")
    command = [
        "test",
        "config.py",
        checkpoint,
        "--work-dir",
        ".",
        "--out",
        "p.pkl",
        "--show-dir",
        "drawn",
        "--interval",
        "8",
    ]
    assert (
        main(command)
        == main([*command, "--tta"])
        == main(["calibrate", "config.py", checkpoint, "--work-dir", "."])
        == 0
    )
    assert path.read_text() == mine
    assert [len(pickle.loads(Path(name).read_bytes())) for name in ("p.pkl", "p.earlier-1.pkl")] == [32, 32]
    # Every class has a 0.png.
    assert sorted(os.listdir("drawn")) == [f"0.png_{n}{end}.png" for n in range(4) for end in (".earlier-1", "")]


class TestLabels:
    @pytest.mark.parametrize("ids", [(2, 0, 3, 1), (40, 7, 900, 12), (1, 2, 3, 4)])
    def test_bare_numbers_are_the_ids_of_the_trees_table(self, root, ids):
        rows = [f"{number},{group},class {name}" for number, (group, name) in zip(ids, PATHS, strict=True)]
        (root / "tree.csv").write_text("\n".join(["id,group,class", *rows]))
        lines = [
            f"train/{name}/{n}.png {number}\n" for number, (_, name) in zip(ids, PATHS, strict=True) for n in range(8)
        ]
        (root / "labels.txt").write_text("".join(lines))
        cfg = config(root, dict(file=str(root / "tree.csv"), columns=["group", "class"], alias_columns="id"))
        for split in ("train", "val", "test"):
            cfg[f"{split}_dataloader"].dataset.update(data_root=str(root), ann_file="labels.txt")
        results = ImageClassificationInferencer(cfg, train(cfg))([str(root / f"test/{name}/0.png") for name in HUES])
        assert [result["pred_class"] for result in results] == [f"class {name}" for name in HUES]

    @pytest.mark.parametrize(
        ("ids", "labels", "nodes"),
        [("123", {0, 1, 2}, [0, 1, 2]), ("123", {1, 2}, None), ("312", {0, 1, 2}, None), ("123", {1, 7}, None)],
    )
    def test_bare_numbers_that_may_be_positions(self, ids, labels, nodes):
        tree = Hierarchy.from_paths(
            [("a",), ("b",), ("c",)], aliases={(n,): [i] for n, i in zip("abc", ids, strict=True)}
        )
        if nodes:
            assert Labels(numbers=frozenset(labels)).nodes_in(tree) == nodes
        else:
            with pytest.raises(ClassMatchError, match="could be a leaf's id"):
                Labels(numbers=frozenset(labels)).nodes_in(tree)

    def test_flexible_runner_matches_by_name(self, root):
        cfg = config(root, TREE, runner_type="FlexibleRunner")
        FlexibleRunner.from_cfg(cfg).train()
        path = saved(cfg, root / "config.py")
        results = ImageClassificationInferencer(path, f"{root}/run/epoch_8.pth")(
            [f"{root}/test/{n}/0.png" for n in HUES]
        )
        assert [result["pred_label"] for result in results] == [0, 1, 2, 3]
        assert main(["calibrate", path, cfg.work_dir, "--confidence", "0.5", "--out", f"{root}/model.pth"]) == 0
        assert evaluate(cfg, root / "model.pth")["fallback/accuracy"] == 1

    @pytest.mark.parametrize("mode", ["loss", "predict"])
    def test_a_head_refuses_a_data_sets_labels_that_nothing_has_matched(self, root, mode):
        model = MODELS.build({**config(root, TREE).model, "_scope_": "mmpretrain"})
        options = loader(root / "train")
        options["dataset"]["_scope_"] = "mmpretrain"
        with pytest.raises(ClassMatchError, match="Nothing has matched"):
            model(**model.data_preprocessor(next(iter(Runner.build_dataloader(options)))), mode=mode)
        options["dataset"] = dict(type="mmpretrain.HierarchicalDataset", hierarchy=TREE, dataset=options["dataset"])
        assert model(**model.data_preprocessor(next(iter(Runner.build_dataloader(options)))), mode=mode)

    def test_stock_metrics_score_the_leaves_among_inner_labels(self, root):
        write_images(root / "test", {"low": 0.12})
        cfg = config(root, TREE, test_evaluator=[dict(type="SingleLabelMetric"), dict(type="Accuracy")])
        metrics = evaluate(cfg, train(cfg))
        assert metrics["single-label/recall"] == metrics["accuracy/top1"] == 100


STOCK_RUN = """
import argparse, json, sys, torch
if sys.argv[1] == "with":
    import bilt_mm
from mmengine.config import Config
from mmengine.runner import Runner
cfg = Config.fromfile("stock.py")
cfg.work_dir = sys.argv[1]
weights = Runner.from_cfg(cfg).train().state_dict()
torch.save({"state_dict": weights, "meta": {"args": argparse.Namespace(a=1), "span": range(3)}}, "stock.pth")
cfg.merge_from_dict({"load_from": "stock.pth", "test_dataloader.dataset.pipeline": cfg.tta_pipeline})
cfg.model = dict(type="AverageClsScoreTTA", module=dict(cfg.model, data_preprocessor=cfg.data_preprocessor))
runner = Runner.from_cfg(cfg)
metrics = runner.test()
labels = [int(sample.pred_label) for batch in runner.test_dataloader for sample in runner.model.test_step(batch)]
hooks = [type(hook).__name__ for hook in runner.hooks]
json.dump([[w.tolist() for w in weights.values()], metrics, labels, hooks], open(sys.argv[1] + ".json", "w"))
"""


def test_a_stock_config_gives_the_same_with_and_without_the_import(root):
    accuracy = dict(type="Accuracy")
    cfg = config(
        root, None, flat_head(), epochs=3, val_evaluator=accuracy, test_evaluator=accuracy, total_batch_size=64
    )
    cfg.pop("custom_imports")
    cfg.model.backbone = dict(type="ResNet_CIFAR", depth=18, stem_channels=1, base_channels=1)
    views = [dict(type="Invert", prob=1.0), *[dict(type="Invert", prob=0.0)] * 2]
    cfg.tta_pipeline = [
        dict(type="LoadImageFromFile"),
        dict(type="TestTimeAug", transforms=[views, [dict(type="PackInputs")]]),
    ]
    saved(cfg, root / "stock.py")
    # As people run MMPretrain's own checkpoints on current PyTorch.
    environment = os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
    for variant in ("with", "without"):
        subprocess.run([sys.executable, "-c", STOCK_RUN, variant], cwd=root, env=environment, check=True)
    assert json.loads((root / "with.json").read_text()) == json.loads((root / "without.json").read_text())


def test_our_commands_read_a_checkpoint_that_holds_a_scripts_arguments(tmp_path):
    torch.save({"state_dict": {}, "args": argparse.Namespace(lr=0.1)}, tmp_path / "stock.pth")
    assert Checkpoint.read(tmp_path / "stock.pth").content["args"].lr == 0.1


def test_the_stock_inferencer_finds_a_relative_tree_from_another_folder(root, monkeypatch):
    monkeypatch.chdir(root)
    cfg = load_config(saved(config(root, write_tree(Path("tree.txt"))), "config.py"))
    checkpoint = train(cfg)
    monkeypatch.chdir(root / "val")
    for path in ("../config.py", "../run/config.py"):
        assert ImageClassificationInferencer(path, checkpoint)("10/0.png")[0]["pred_class"] == "10"


def test_a_head_on_a_timm_classifier_names_the_remedy(root):
    cfg = config(root, TREE)
    cfg.model = dict(type="TimmClassifier", model_name="resnet18", head=cfg.model.head)
    with pytest.raises(InputError, match="TIMMBackbone"):
        train(cfg)
