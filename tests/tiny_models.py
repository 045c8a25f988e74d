"""Tiny trained models of every kind, for the tests of prediction and export."""

import functools
import shutil
import uuid
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.logging import MMLogger

from bilt_mm import Hierarchy
from bilt_mm.apis import build_runner, calibrate
from bilt_mm.checkpoints.stored_config import parse_config

# Not in the folders' order, uneven in depth, and with names that a careless writer would interpret.
PATHS = [
    ("warm", "reds", "scarlet"),
    ("warm", "reds", "=SUM(1)"),
    ("warm", "yellows", "crème"),
    ("cold", "blues", "navy"),
    ("cold", "blues", "[bold]azure"),
    ("cold", "green"),
    ("black",),
]
RGB = [
    (220, 30, 30),
    (200, 50, 40),
    (220, 210, 90),
    (20, 30, 170),
    (40, 70, 200),
    (30, 180, 60),
    (30, 30, 30),
]
PIPELINE = [
    dict(type="LoadImageFromFile"),
    dict(type="mmpretrain.ResizeEdge", scale=14, backend="pillow", interpolation="bicubic"),
    dict(type="CenterCrop", crop_size=12),
    dict(type="PackInputs"),
]


def write_photos(folder, per_class, seed):
    random = np.random.default_rng(seed)
    for path, colour in zip(PATHS, RGB, strict=True):
        (folder / path[-1]).mkdir(parents=True)
        for number in range(per_class):
            size = random.integers(16, 30, 2)
            pixels = np.array(colour[::-1]) + random.normal(0, 35, 3) + random.normal(0, 25, (*size, 3))
            encoded = cv2.imencode(".png", pixels.clip(0, 255).astype(np.uint8))[1]
            (folder / path[-1] / f"{number}.png").write_bytes(encoded.tobytes())


def config(root, name, head, evaluator):
    def loader(split, shuffle):
        return dict(
            batch_size=14,
            sampler=dict(type="DefaultSampler", shuffle=shuffle),
            dataset=dict(type="CustomDataset", data_root=str(root / split), pipeline=PIPELINE),
        )

    return Config(
        dict(
            work_dir=str(root / name),
            log_level="ERROR",
            randomness=dict(seed=0),
            data_preprocessor=dict(mean=[120, 110, 100], std=[60, 65, 70], to_rgb=True),
            model=dict(
                type="ImageClassifier",
                backbone=dict(type="SmallConvNet", widths=(8,), depths=(1,)),
                neck=dict(type="GlobalAveragePooling"),
                head=dict(in_channels=8, **head),
            ),
            optim_wrapper=dict(optimizer=dict(type="Adam", lr=0.03)),
            train_cfg=dict(by_epoch=True, max_epochs=5),
            train_dataloader=loader("train", True),
            test_dataloader=loader("photos", False),
            calibration_dataloader=loader("val", False),
            test_evaluator=evaluator,
            test_cfg={},
            default_hooks=dict(checkpoint=dict(type="CheckpointHook", interval=5)),
        )
    )


@pytest.fixture
def models(tmp_path_factory):
    """Checkpoints and configs by name. Their training data and their tree file are gone."""
    trained = _train(tmp_path_factory.getbasetemp() / "predicting")
    # The current logger is the last Runner's, which may hide warnings.
    MMLogger.get_instance(uuid.uuid4().hex)
    return trained


# Each module that imports a fixture would set it up again, whatever its scope.
@functools.cache
def _train(root):
    for seed, (split, count) in enumerate({"train": 12, "val": 16, "photos": 6}.items()):
        write_photos(root / split, count, seed)
    tree_file = root / "tree.csv"
    write_tree(tree_file, PATHS)
    tree = Hierarchy.from_paths(PATHS)
    flat, metric = dict(type="LinearClsHead", num_classes=7), dict(type="LCAMetric", hierarchy=str(tree_file))
    kinds = {
        "exact": (dict(type="LogitsTreeHead", hierarchy=str(tree_file)), metric),
        "compact": (dict(type="LogitsTreeHead", hierarchy=tree, delta_rank=2, hidden_width=2), metric),
        "flat": (flat, metric),
        "stock": (flat, dict(type="Accuracy")),
    }
    checkpoints, configs = {}, {}
    for name, parts in kinds.items():
        configs[name] = config(root, name, *parts)
        build_runner(configs[name]).train()
        checkpoints[name] = root / name / "epoch_5.pth"
    for name in ("exact", "stock"):
        cfg = configs[f"{name}_calibrated"] = config(root, name, *kinds[name])
        cfg.post_processor = dict(hierarchy=str(tree_file), confidence=0.8)
        checkpoints[f"{name}_calibrated"] = calibrate(cfg, checkpoints[name])
    shutil.rmtree(root / "train")
    shutil.rmtree(root / "val")
    tree_file.unlink()
    return SimpleNamespace(
        checkpoints=checkpoints, configs=configs, photos=root / "photos", tree=tree, tree_file=tree_file
    )


def write_tree(file, paths):
    rows = [("family", "genus", "species"), *((*path, "", "")[:3] for path in paths)]
    file.write_text("".join(",".join(row) + "\n" for row in rows), encoding="utf-8")


def edited(checkpoint, target: Path, changes):
    """A copy of a checkpoint, with entries of its config replaced."""
    stored = torch.load(checkpoint, weights_only=True)
    cfg = Config(parse_config(stored["meta"]["cfg"]), format_python_code=False)
    cfg.merge_from_dict(changes)
    stored["meta"]["cfg"] = cfg.pretty_text
    torch.save(stored, target)
    return target
