"""Write a release's files, and the answers that it gives for them, into a new folder.

    python tests/release/freeze.py tests/release/version_N

Run it with the release itself installed. What it has written is never edited.
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from surface import flags, names, registered

import bilt_mm
from bilt_mm.apis import build_runner, build_test_runner, load_config
from bilt_mm.cli import main

COLOURS = {"fox": (200, 90, 40), "hare": (170, 120, 70), "owl": (90, 110, 150), "jay": (70, 120, 190)}
TREE = "group,class\nmammal,hare\nmammal,fox\nbird,owl\nbird,jay\n"
TINY = """\
_base_ = "photos.py"
model = dict(
    backbone=dict(_delete_=True, type="SmallConvNet", widths=[8], depths=[1]),
    head=dict(in_channels=8),
)
post_processor = dict(target_accuracy=0.6)
optim_wrapper = dict(optimizer=dict(lr=0.05))
train_dataloader = dict(num_workers=0)
val_dataloader = dict(num_workers=0)
test_dataloader = dict(num_workers=0)
"""
FLAT = """\
_base_ = "tiny.py"
model = dict(head=dict(_delete_=True, type="LinearClsHead", in_channels=8, num_classes=4))
"""
POST_PROCESSORS = {
    "shared": (bilt_mm.GeneralizedLogitPostProcessor, dict(target_accuracy=0.9, delta=0.2)),
    "slides": (bilt_mm.GeneralizedLogitPostProcessor, dict(confidence=0.8, estimator="slides")),
    "darts": (bilt_mm.DARTSPostProcessor, dict(target_accuracy=0.9)),
    "histogram": (bilt_mm.HistogramPostProcessor, dict(confidence=0.8, bins=5)),
    "climbing": (bilt_mm.SoftmaxClimbingPostProcessor, dict(target_accuracy=0.9)),
}
KEPT = ["photos", "*.csv", "*.py", "*.pth", "*.npz", "*.json", "*.onnx", "study", "report"]


def run(*arguments):
    assert main(list(arguments)) == 0


def write_project():
    random = np.random.RandomState(0)
    for name, colour in COLOURS.items():
        Path("photos", name).mkdir(parents=True)
        for number in range(14):
            pixels = np.array(colour) + random.normal(0, 18, 3) + random.normal(0, 10, (4, 4, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(f"photos/{name}/{number}.png")
    Path("tree.csv").write_text(TREE)
    run("init", "photos", "--tree", "tree.csv", "--epochs", "4")
    Path("tiny.py").write_text(TINY)
    Path("flat.py").write_text(FLAT)
    runner = build_runner(load_config("tiny.py"))
    splits = {split: getattr(runner, f"{split}_dataloader").dataset for split in ("train", "val", "test")}
    return {split: [data.get_data_info(i)["img_path"] for i in range(len(data))] for split, data in splits.items()}


def write_checkpoints():
    answers = {}
    for name in ("tiny", "flat"):
        run("train", f"{name}.py")
        shutil.copy(f"work_dirs/{name}/epoch_4.pth", f"{name}.pth")
        run("calibrate", f"{name}.py", f"{name}.pth")
        for checkpoint, options in ((f"{name}.pth", {"post_processor": None}), (f"{name}_calibrated.pth", {})):
            results = bilt_mm.HierarchicalInferencer(checkpoint)("photos")[::4]
            answers[checkpoint] = {
                "config": f"{name}.py",
                "options": options,
                "metrics": build_test_runner(load_config(f"{name}.py", options), checkpoint).test(),
                "results": [{**result, "pred_scores": result["pred_scores"].tolist()} for result in results],
            }
    run("export", "tiny_calibrated.pth", "--out", "model.onnx")
    run("test", "tiny.py", "tiny_calibrated.pth", "--report", "report")
    run("compare", "tiny.py", "--seeds", "0", "--work-dir", "study")
    for pattern in ("study/*/*/2*", "study/*/*/*.py", "study/*/*/l*", "study/*.png"):
        for path in Path().glob(pattern):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    return answers


def write_post_processors():
    paths = [("a", "b", "c"), ("a", "b", "d"), ("a", "e"), ("f", "g", "h"), ("f", "g", "i"), ("j",)]
    tree = bilt_mm.Hierarchy.from_paths(paths, aliases={("a", "e"): ["n01"]}, level_names=["top", "mid", "leaf"])
    Path("tree.json").write_text(json.dumps(tree.to_dict()))
    random = np.random.RandomState(1)
    labels = random.randint(6, size=230)
    logits = (random.normal(0, 1.2, (230, 6)) - tree.distances().numpy()[labels]).astype(np.float32)
    np.savez("logits.npz", calib_logits=logits[:200], calib_labels=labels[:200], test_logits=logits[200:])
    answers = {}
    for name, (kind, options) in POST_PROCESSORS.items():
        fitted = kind(tree, **options).fit(logits[:200], labels[:200])
        torch.save(fitted.state(), f"post_{name}.pth")
        answers[name] = [
            {"goal": goal, **{key: values.tolist() for key, values in answer._asdict().items() if "curve" not in key}}
            for goal in (fitted.goal, {"target_accuracy": 0.8})
            for answer in [fitted.set_goal(**goal).predict(logits[200:])]
        ]
    return {"tree": {"paths": paths, "distances": tree.distances().tolist()}, "post_processors": answers}


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir()
    surface = {"names": names(), "flags": flags(), "registered": registered()}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        os.chdir(folder)
        answers = {"splits": write_project(), "checkpoints": write_checkpoints(), **write_post_processors()}
        for path in (path for pattern in KEPT for path in Path().glob(pattern)):
            (shutil.copytree if path.is_dir() else shutil.copy)(path, target / path)
    (target / "answers.json").write_text(json.dumps(answers) + "\n")
    (target / "surface.json").write_text(json.dumps(surface) + "\n")
