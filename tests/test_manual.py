"""The Python examples of each page run, one after another, in a folder that has the files they name."""

import re
import shutil
from pathlib import Path

import pytest
from mmengine.config import Config
from mmpretrain.registry import MODELS
from PIL import Image
from projects import HUES, PATHS, config, evaluate, loader, saved, train, write_images

from bilt_mm.apis import calibrate
from bilt_mm.cli import main

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL))
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("manual")
    for split in ("train", "val", "test"):
        write_images(root / split, HUES, count=25, noise=50)
    (root / "taxonomy.csv").write_text("group,class\n" + "".join(f"{group},{name}\n" for group, name in PATHS))
    cfg = config(root, dict(paths=PATHS), epochs=2)
    calibrate(cfg, train(cfg), root / "model.pth")
    saved(cfg, root / "my_config.py")
    assert (
        main(["compare-fallbacks", f"{root}/my_config.py", f"{root}/model.pth", "--save-logits", f"{root}/logits.npz"])
        == 0
    )
    shutil.copytree(root / "test", root / "photos")
    Image.open(root / "test/1/0.png").save(root / "another.jpg")
    return root


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(project, monkeypatch, page):
    monkeypatch.chdir(project)
    # What fragments of configs take as given.
    names = dict(photos=loader("photos")["dataset"], train_pipeline=[], test_pipeline=[])
    for block in EXAMPLES[page]:
        if block.startswith("_base_"):
            Path("example.py").write_text(block)
            assert Config.fromfile("example.py").model.backbone
        else:
            exec(compile(block, page, "exec"), names)
    if page == "architecture.md":
        cfg = config(project, dict(paths=PATHS), decision_rule=dict(type="TopGroupRule"))
        assert evaluate(cfg, project / "run/epoch_2.pth")["lca/accuracy"] > 50
        MODELS.module_dict.pop("TopGroupRule")
