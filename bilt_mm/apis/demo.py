"""The demo: every step, on a small sample of Fashion-MNIST that comes with the package."""

import itertools
from pathlib import Path

from mmengine.runner import Runner
from mmpretrain.structures import DataSample

from bilt_mm.apis.calibrating import calibrate
from bilt_mm.apis.running import build_runner, build_test_runner
from bilt_mm.apis.testing import in_plain_words
from bilt_mm.engine import HierarchyHook
from bilt_mm.engine.configs import load_config
from bilt_mm.report import add_report

SAMPLE = Path(__file__).parents[1] / "demo_data"
_KEYS = ("lca/accuracy", "lca/mistake_severity", "lca/hier_dist@5", "fallback/accuracy", "fallback/avg_sig")
_ANSWERS_PER_DEPTH = 2
_IMAGES_SEARCHED = 300


def demo(folder: str, with_keys: bool) -> str:
    """Train, calibrate and test in an unused folder, and return the results. ``with_keys`` adds lines for scripts."""
    work_dir = _unused(Path(folder))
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
    calibrated = calibrate(cfg, work_dir, work_dir / "calibrated.pth")
    runner = build_test_runner(cfg, calibrated)
    report = add_report(runner, work_dir / "report")
    metrics = runner.test()

    lines = ["", in_plain_words(metrics, len(runner.test_dataloader.dataset))]
    lines += [f"  {key}: {metrics[key]:.2f}" for key in _KEYS if with_keys]
    lines += ["", "Answers at different depths:", *_example_answers(runner)]
    return "\n".join([*lines, "", f"The calibrated model is {calibrated}, and the report is {report}."])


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
