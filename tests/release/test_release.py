"""What was released keeps working: its files give the same answers, and its flags and types are all there."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from surface import flags, registered

from bilt_mm import HierarchicalInferencer, Hierarchy
from bilt_mm.apis import build_runner, build_test_runner, load_config
from bilt_mm.cli import main
from bilt_mm.models import PostProcessor

RELEASES = sorted(Path(__file__).parent.glob("version_*"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


@pytest.fixture
def answers(release, tmp_path, monkeypatch):
    """The release's answers, in a copy of its folder."""
    monkeypatch.chdir(shutil.copytree(release, tmp_path / "project"))
    return read("answers.json")


def read(path):
    return json.loads(Path(path).read_text())


def assert_holds(now, then, where=""):
    """All of ``then`` is in ``now``, which may have gained keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{where}/{key} is gone"
            assert_holds(now[key], value, f"{where}/{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, value in enumerate(then):
            assert_holds(now[index], value, f"{where}/{index}")
    else:
        assert now == (pytest.approx(then, abs=1e-4) if isinstance(then, float) else then), where


def test_every_flag_is_taken(release):
    then = read(release / "surface.json")["flags"]
    for command, now in flags(then).items():
        with pytest.raises(SystemExit, match="0"):
            main([command, "--help"])
        for flag, option in then[command].items():
            assert now[flag]["nargs"] in (option["nargs"], {None: "?", "+": "*"}.get(option["nargs"], "same"))
            assert now[flag]["choices"] is None or set(option["choices"]) <= set(now[flag]["choices"])


def test_every_registered_type_and_shipped_config_is_there(release):
    now = registered()
    for kind, names in read(release / "surface.json")["registered"].items():
        assert set(names) <= set(now[kind])


def test_a_config_from_init_keeps_its_split(answers):
    runner = build_runner(load_config("tiny.py"))
    for split, files in answers["splits"].items():
        dataset = getattr(runner, f"{split}_dataloader").dataset
        assert [dataset.get_data_info(index)["img_path"] for index in range(len(dataset))] == files


def test_checkpoints_give_their_metrics_and_predictions(answers):
    for checkpoint, then in answers["checkpoints"].items():
        metrics = build_test_runner(load_config(then["config"], then["options"]), checkpoint).test()
        assert_holds(metrics, then["metrics"], checkpoint)
        assert_holds(HierarchicalInferencer(checkpoint)("photos")[::4], then["results"], checkpoint)


@pytest.mark.parametrize("name", ["tiny", "flat"])
def test_a_training_checkpoint_resumes_and_calibrates(answers, name):
    assert main(["train", f"{name}.py", "--resume", f"{name}.pth", "--cfg-options", "train_cfg.max_epochs=5"]) == 0
    assert torch.load(f"work_dirs/{name}/epoch_5.pth", weights_only=True)["meta"]["epoch"] == 5
    assert main(["calibrate", f"{name}.py", f"{name}.pth", "--out", "again.pth"]) == 0
    then = answers["checkpoints"][f"{name}_calibrated.pth"]["results"]
    assert_holds(HierarchicalInferencer("again.pth")("photos")[::4], then)


def test_a_stored_tree(answers):
    tree = Hierarchy.from_dict(read("tree.json"))
    assert [list(tree.path(leaf)) for leaf in range(tree.num_classes)] == answers["tree"]["paths"]
    assert tree.distances().tolist() == answers["tree"]["distances"]
    assert (tree.node("n01"), tree.level_names) == (2, ["top", "mid", "leaf"])


def test_post_processors_answer_as_they_did_whether_loaded_or_fitted_again(answers):
    logits = np.load("logits.npz")
    for name, by_goal in answers["post_processors"].items():
        post = PostProcessor.from_state(torch.load(f"post_{name}.pth", weights_only=True))
        assert post.goal == by_goal[0]["goal"]
        refitted = type(post)(post.hierarchy, **post.options).fit(logits["calib_logits"], logits["calib_labels"])
        for then in by_goal:
            goal = then.pop("goal")
            answer = post.set_goal(**goal).predict(logits["test_logits"])
            assert_holds({key: getattr(answer, key).tolist() for key in then}, then, name)
            assert refitted.set_goal(**goal).predict(logits["test_logits"]).node.tolist() == then["node"]


def test_an_export_is_described_as_before_and_gives_the_same_outputs(answers):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert main(["export", "tiny_calibrated.pth", "--out", "again.onnx"]) == 0
    then = {key: value for key, value in read("model.json").items() if key != "bilt_mm_version"}
    assert_holds(read("again.json"), then)
    images = {"images": np.random.RandomState(0).uniform(0, 255, (5, 3, 1, 1)).astype("f").repeat(32, 2).repeat(32, 3)}
    old, new = (onnxruntime.InferenceSession(file).run(None, images) for file in ("model.onnx", "again.onnx"))
    assert_holds([output.tolist() for output in new], [output.tolist() for output in old])


def test_a_report_is_replaced_by_one_with_the_same_figures(answers):
    then = read("report/report.json")
    assert main(["test", "tiny.py", "tiny_calibrated.pth", "--report", "report"]) == 0
    assert_holds(read("report/report.json"), then)


def test_a_study_is_found_again(answers, capsys):
    table = Path("study/table.md").read_text()
    assert main(["compare", "tiny.py", "--seeds", "0", "--work-dir", "study"]) == 0
    assert "1 of 1 runs are done" in capsys.readouterr().out
    assert Path("study/table.md").read_text() == table
