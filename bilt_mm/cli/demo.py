"""Train, test and calibrate on a small sample of Fashion-MNIST that comes with the package."""

import argparse
import itertools
from pathlib import Path

from mmengine.runner import Runner
from mmpretrain.structures import DataSample

from bilt_mm.apis import build_runner, build_test_runner, calibrate, load_config
from bilt_mm.apis.checkpoints import find_checkpoint
from bilt_mm.engine import HierarchyHook
from bilt_mm.report import add_report

SAMPLE = Path(__file__).parents[1] / "demo_data"
_ANSWERS_PER_DEPTH = 2
_IMAGES_SEARCHED = 300


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work-dir", default="work_dirs/demo", help="where the results go; a used one is kept")


def run(args: argparse.Namespace) -> None:
    work_dir = _unused(Path(args.work_dir))
    cfg = load_config(
        "demo",
        {
            "work_dir": str(work_dir),
            "train_dataloader.dataset.dataset.data_root": str(SAMPLE),
            "val_dataloader.dataset.dataset.data_root": str(SAMPLE),
            "test_dataloader.dataset.data_root": str(SAMPLE),
        },
    )
    build_runner(cfg).train()
    calibrated = calibrate(cfg, find_checkpoint(work_dir), work_dir / "calibrated.pth")
    runner = build_test_runner(cfg, calibrated)
    report = add_report(runner, work_dir / "report")
    metrics = runner.test()

    print(f"\nOn {len(runner.test_dataloader.dataset):,} test images:")
    for key in (
        "lca/accuracy",
        "lca/mistake_severity",
        "lca/hier_dist@5",
        "fallback/accuracy",
        "fallback/avg_sig",
    ):
        print(f"  {key}: {metrics[key]:.2f}")
    print("\nAnswers at different depths:")
    print("\n".join(_example_answers(runner)))
    print(f"\nThe calibrated model is {calibrated}, and the report is {report}.")


def _unused(folder: Path) -> Path:
    candidates = itertools.chain([folder], (Path(f"{folder}_{number}") for number in itertools.count(2)))
    return next(path for path in candidates if not path.exists() or (path.is_dir() and not any(path.iterdir())))


def _example_answers(runner: Runner) -> list[str]:
    tree, loader = HierarchyHook.install(runner).tree, runner.test_dataloader
    assert tree is not None
    batch = loader.collate_fn([loader.dataset[index] for index in range(_IMAGES_SEARCHED)])
    by_depth: dict[int, list[DataSample]] = {}
    for sample in runner.model.test_step(batch):
        by_depth.setdefault(len(sample.pred_path), []).append(sample)
    lines = [f"  {'truth':<13}{'best leaf':<13}{'trusted answer':<38}confidence"]
    for depth in sorted(by_depth, reverse=True):
        for sample in by_depth[depth][:_ANSWERS_PER_DEPTH]:
            truth, best = tree.names[int(sample.gt_label)], tree.names[int(sample.pred_label)]
            answer = " > ".join(sample.pred_path) or "(withdrawn)"
            lines.append(f"  {truth:<13}{best:<13}{answer:<38}{sample.pred_confidence:.2f}")
    return lines
