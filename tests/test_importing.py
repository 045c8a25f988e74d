"""What importing costs, and that it registers everything in any order."""

import subprocess
import sys

import pytest


def run(code, folder):
    subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)


def test_trees_calibration_and_help_run_without_the_host(tmp_path):
    (tmp_path / "tree.txt").write_text("a > b\na > c\n")
    code = """
import contextlib, sys
sys.modules.update(dict.fromkeys(["mmcv", "mmpretrain"]))
from bilt_mm.cli import main
with contextlib.suppress(SystemExit):
    main(["--help"])
assert "torch" not in sys.modules
assert main(["tree", "tree.txt"]) == 0
from bilt_mm import GeneralizedLogitPostProcessor, Hierarchy, PostProcessor
post = GeneralizedLogitPostProcessor(Hierarchy.from_file("tree.txt")).fit([[5.0, 0], [0, 5]], [0, 1])
assert PostProcessor.from_state(post.state()).predict([[0, 9.0]]).node == 1
assert "mmengine" not in sys.modules
"""
    run(code, tmp_path)


@pytest.mark.parametrize(
    "imports", ["import bilt_mm, mmpretrain.models", "import bilt_mm.datasets", "import mmengine, bilt_mm"]
)
def test_everything_is_registered_whatever_is_imported_first(tmp_path, imports):
    checks = """
from mmpretrain.registry import DATASETS, METRICS, MODELS
assert {"LogitsTreeHead", "DARTSPostProcessor"} <= set(MODELS.module_dict)
assert "LCAMetric" in METRICS.module_dict and "HeldOutSplit" in DATASETS.module_dict
import sys
assert not [finder for finder in sys.meta_path if "bilt_mm" in type(finder).__module__]
"""
    run(imports + checks, tmp_path)
