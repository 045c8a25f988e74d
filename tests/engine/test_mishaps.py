"""Set-ups that would give a wrong result without a word, or an error without a cause."""

import os
import resource
import shutil
import subprocess
import sys

import pytest
import torch
from mmpretrain.visualization import UniversalVisualizer
from projects import HUES, PATHS, config, evaluate, flat_head, log_of, saved, train, weights, write_images

from bilt_mm import Hierarchy
from bilt_mm.apis import build_runner, build_test_runner, calibrate, load_config
from bilt_mm.checkpoints import find_checkpoint
from bilt_mm.cli import main
from bilt_mm.errors import CalibrationError, CheckpointError, ClassMatchError, InputError
from bilt_mm.hierarchy.labels import Labels

TREE = dict(paths=PATHS)


@pytest.fixture
def root(tmp_path):
    write_images(tmp_path / "train", HUES)
    return tmp_path


def wrap(loader, **options):
    loader.dataset = dict(type="HierarchicalDataset", dataset=loader.dataset, **options)


@pytest.mark.parametrize("wrapped", [False, True])
def test_bare_weights_are_read_in_the_order_of_their_training(root, wrapped):
    cfg = config(root, TREE, flat_head())
    if wrapped:
        wrap(cfg.train_dataloader, hierarchy=TREE)
    torch.save(weights(train(cfg)), root / "bare.pth")
    runner = build_test_runner(cfg, root / "bare.pth")
    assert runner.test()["lca/accuracy"] == 100
    assert "does not name its classes" in log_of(runner)


def test_a_checkpoint_that_cannot_be_written_whole_costs_no_earlier_one(root):
    hooks = load_config("bilt_small_cifar100").default_hooks
    cfg = config(root, TREE, epochs=1, default_hooks=dict(checkpoint=hooks.checkpoint))
    # Far larger than the logs, which the limit on a file's size must not hit.
    cfg.model.backbone.update(widths=[8, 1024, 8], depths=[1, 1, 1])
    train(cfg)
    cfg.resume, cfg.train_cfg.max_epochs = True, 2
    runner = build_runner(cfg)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((root / "run/epoch_1.pth").stat().st_size // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            runner.train()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.name for path in root.glob("run/*.pth")} == {"epoch_1.pth", "best_lca_accuracy_epoch_1.pth"}
    train(cfg)
    assert (root / "run/epoch_2.pth").exists()


def test_a_stock_metric_never_scores_one_class_as_another(root):
    write_images(root / "val", {name: HUES[name] for name in ("1", "2", "3")})
    cfg = config(root, TREE, flat_head())
    cfg.val_evaluator = [cfg.val_evaluator, dict(type="Accuracy")]
    with pytest.raises(ClassMatchError, match="Accuracy compares labels by number"):
        train(cfg)
    wrap(cfg.train_dataloader, hierarchy=TREE)
    wrap(cfg.val_dataloader, hierarchy=TREE)
    runner = build_runner(cfg)
    runner.train()
    assert runner.val()["accuracy/top1"] == 100


def test_bare_labels_and_leaves_that_are_numbers():
    assert Labels().nodes_in(Hierarchy.from_paths([("a", "2"), ("a", "0"), ("b", "1")])) == [1, 2, 0]
    with pytest.raises(ClassMatchError, match="name or its position"):
        Labels().nodes_in(Hierarchy.from_paths([("a", "1"), ("a", "2"), ("b", "3")]))


def test_nested_folders_read_by_their_top_level_are_refused(tmp_path):
    write_images(tmp_path / "train", {"/".join(path): HUES[path[-1]] for path in PATHS})
    with pytest.raises(ClassMatchError, match="NestedFolderDataset"):
        train(config(tmp_path, TREE))


def test_a_wrapper_inside_another_keeps_its_options(root):
    (root / "train/10").rename(root / "train/ten")
    cfg = config(root, TREE)
    for split in ("train", "val", "test"):
        wrap(cfg[f"{split}_dataloader"], class_map={"ten": "10", "tne": "10"})
    cfg.train_dataloader.dataset = dict(type="RepeatDataset", times=2, dataset=cfg.train_dataloader.dataset)
    runner = build_runner(cfg)
    runner.train()
    assert runner.val()["lca/accuracy"] == 100
    assert runner.model.data_preprocessor.num_classes == 4
    assert "class_map names 'tne'" in log_of(runner)
    cfg.post_processor = dict(confidence=0.5)
    assert calibrate(cfg, find_checkpoint(cfg.work_dir)).exists()


def test_a_work_dir_stands_for_its_latest_run(root):
    cfg = config(root, TREE, epochs=3)
    cfg.train_cfg.val_interval = cfg.default_hooks.checkpoint.interval = 1
    cfg.optim_wrapper.optimizer.lr = 0
    cfg.default_hooks.checkpoint.save_best = "lca/accuracy"
    assert "best_" in train(cfg)
    cfg.default_hooks.checkpoint.save_best = None
    assert train(cfg).endswith("run/epoch_3.pth")


def test_pretrained_weights_that_fit_nowhere_are_refused(root):
    cfg = config(root, TREE, epochs=1)
    cfg.model.backbone.init_cfg = dict(type="Pretrained", checkpoint=shutil.copy(train(cfg), f"{root}/whole.pth"))
    with pytest.raises(CheckpointError, match="none of the backbone's weights"):
        train(cfg)
    cfg.model.backbone.init_cfg.prefix = "backbone."
    cfg.optim_wrapper.optimizer.lr = 0
    key = "backbone.layers.0.weight"
    assert torch.equal(weights(train(cfg))[key], weights(root / "whole.pth")[key])


@pytest.mark.parametrize(("batch_size", "used", "rate"), [(16, 8, 0.1), (8, 8, 0.1), (4, 4, 0.05)])
def test_accumulated_batches_count_towards_the_total(root, batch_size, used, rate):
    cfg = config(root, TREE, epochs=1, total_batch_size=16)
    cfg.merge_from_dict({"optim_wrapper.accumulative_counts": 2, "train_dataloader.batch_size": batch_size})
    runner = build_runner(cfg)
    runner.train()
    assert runner.train_dataloader.batch_size == used
    assert runner.optim_wrapper.optimizer.param_groups[0]["initial_lr"] == rate


def test_overriding_the_total_batch_size_changes_the_batch():
    assert load_config("bilt_r50_aircraft", {"total_batch_size": 32}).train_dataloader.batch_size == 32


def test_a_calibrated_checkpoint(root):
    cfg = config(root, TREE, post_processor=dict(confidence=0.5))
    checkpoint = train(cfg)
    calibrated = calibrate(cfg, checkpoint)
    cfg.post_processor.confidence = 0.6
    runner = build_test_runner(cfg, calibrated)
    runner.test()
    assert "prediction and export use, is {'confidence': 0.5}" in log_of(runner)
    cfg.post_processor.confidense = 0.6
    with pytest.raises(CalibrationError, match="confidense"):
        calibrate(cfg, checkpoint, root / "other.pth")
    cfg.resume, cfg.load_from = True, str(calibrated)
    with pytest.raises(CheckpointError, match="weights alone"):
        train(cfg)


def test_calibrating_with_the_stored_tree(root):
    write_images(root / "val", HUES)
    checkpoint = train(config(root, TREE))
    path = saved(config(root, dict(paths=PATHS[::-1])), root / "changed.py")
    assert main(["calibrate", path, checkpoint, "--confidence", "0.5"]) == 1
    assert main(["calibrate", path, checkpoint, "--confidence", "0.5", "--stored-tree"]) == 0


@pytest.mark.parametrize(("head", "name"), [(None, "high"), (flat_head(), "3")], ids=["tree head", "flat head"])
def test_drawn_images_bear_their_own_names(root, head, name, monkeypatch):
    write_images(root / "test", {name: HUES["3"]}, count=1, size=64)
    cfg = config(root, TREE, head, visualizer=None)
    checkpoint = train(cfg)
    texts, get_image = [], UniversalVisualizer.get_image

    def read_and_get_image(visualizer):
        texts.extend(text.get_text() for text in visualizer.ax_save.texts)
        return get_image(visualizer)

    monkeypatch.setattr(UniversalVisualizer, "get_image", read_and_get_image)
    assert main(["test", saved(cfg, root / "config.py"), checkpoint, "--show-dir", str(root / "drawn")]) == 0
    assert [line.split()[-1] for line in texts[0].splitlines()] == [f"({name})", "(3)"]
    assert len(list((root / "drawn").iterdir())) == 1


@pytest.mark.parametrize("text", ["model = dict(", "model = undefined"])
def test_a_config_that_cannot_be_read(tmp_path, text):
    (tmp_path / "config.py").write_text(text)
    with pytest.raises(InputError, match=r"config\.py cannot be read"):
        load_config(tmp_path / "config.py")


def test_a_head_without_a_tree(root):
    with pytest.raises(InputError, match="hierarchy="):
        evaluate(config(root, TREE, dict(type="LogitsTreeHead", in_channels=8)), train(config(root, TREE, epochs=1)))


@pytest.mark.skipif("AVX" not in torch.backends.cpu.get_cpu_capability(), reason="limits an x86 processor")
def test_mixed_precision_is_turned_off_where_it_would_be_emulated(root):
    path = saved(config(root, TREE, epochs=1), root / "config.py")
    command = [sys.executable, "-m", "bilt_mm", "train", path, "--amp"]
    done = subprocess.run(command, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, capture_output=True, text=True)
    assert done.returncode == 0
    assert "no fast bfloat16" in done.stderr
    assert "type='OptimWrapper'" in done.stdout
