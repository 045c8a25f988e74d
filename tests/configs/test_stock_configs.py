"""Stock configs in which only the head's type, tree and class count are changed."""

import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner
from projects import HUES, PATHS, loader, log_of, write_images, write_tree

from bilt_mm import AIGDLLoss, LogitsTreeHead

SWAP = """
_base_ = "mmpretrain::{base}"
custom_imports = dict(imports=["bilt_mm"])
model = dict(head=dict(type="LogitsTreeHead", hierarchy={tree!r}, num_classes=4))
"""


@pytest.mark.parametrize(
    ("base", "size", "inherited"),
    [
        ("resnet/resnet18_8xb32_in1k.py", 32, "CrossEntropyLoss"),
        ("convnext/convnext-tiny_32xb128_in1k.py", 32, "LabelSmoothLoss"),
        ("swin_transformer/swin-tiny_16xb64_in1k.py", 224, "LabelSmoothLoss"),
        ("deit/deit-tiny_4xb256_in1k.py", 32, "LabelSmoothLoss"),
        ("deit/deit-tiny-distilled_4xb256_in1k.py", 32, "LabelSmoothLoss"),
        ("mobilenet_v3/mobilenet-v3-small_8xb128_in1k.py", 32, "CrossEntropyLoss"),
    ],
)
def test_a_swapped_head_trains_with_the_whole_objective(tmp_path, capsys, base, size, inherited):
    write_images(tmp_path / "train", HUES, count=1, size=size)
    (tmp_path / "swap.py").write_text(SWAP.format(base=base, tree=write_tree(tmp_path / "tree.txt", PATHS)))
    cfg = Config.fromfile(tmp_path / "swap.py")
    # Only the data and the length of the run are cut down.
    cfg.train_dataloader = loader(tmp_path / "train") | dict(batch_size=4)
    cfg.val_dataloader = loader(tmp_path / "train")
    cfg.val_evaluator = dict(type="LCAMetric")
    cfg.merge_from_dict({"train_cfg.max_epochs": 1, "train_cfg.val_interval": 1, "default_hooks.checkpoint": None})
    cfg.param_scheduler, cfg.work_dir = None, str(tmp_path / "run")

    runner = Runner.from_cfg(cfg)
    head = runner.train().head
    log = log_of(runner)
    assert type(head.loss_module) is AIGDLLoss
    assert sum(f"inherited loss {inherited}" in line for line in capsys.readouterr().err.splitlines()) == 1
    assert "loss_level_1" in log and "loss_level_2" in log and "lca/mistake_severity" in log
    assert all(parameter.isfinite().all() for parameter in head.parameters())
    assert head.relations[-1].weight[0, 1:].std() > 0


def test_an_init_cfg_of_zeros_does_not_kill_the_chain():
    head = LogitsTreeHead(8, "cifar10", init_cfg=dict(type="Constant", layer="Linear", val=0))
    head.init_weights()
    assert all(module.weight.std() > 0 for module in head.modules() if isinstance(module, torch.nn.Linear))
