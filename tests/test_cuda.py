"""What only a GPU can show. With two GPUs, test_distributed.py runs on NCCL as well."""

import copy

import pytest
import torch
from mmpretrain.structures import DataSample
from projects import HUES, PATHS, config, evaluate, train, write_images
from trees import random_tree

from bilt_mm.apis import calibrate
from bilt_mm.models import LogitsTreeHead

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
both_forms = pytest.mark.parametrize("options", [{}, dict(delta_rank=2, hidden_width=3)], ids=["exact", "compact"])


def batch(device):
    generator = torch.Generator().manual_seed(0)
    features, labels = torch.randn(16, 8, generator=generator), torch.randint(12, (16, 1), generator=generator)
    return (features.to(device),), [DataSample().set_gt_label(label) for label in labels.to(device)]


@both_forms
def test_the_loss_and_its_gradients_are_those_of_the_cpu(options):
    on_cpu, found = LogitsTreeHead(8, random_tree(0), **options), []
    for head, device in ((on_cpu, "cpu"), (copy.deepcopy(on_cpu).cuda(), "cuda")):
        loss = sum(head.loss(*batch(device)).values())
        found.append((loss, torch.autograd.grad(loss, list(head.parameters()))))
    torch.testing.assert_close(*found, check_device=False, atol=1e-3, rtol=1e-3)


@both_forms
def test_the_loss_never_waits_for_the_device(options):
    head, inputs = LogitsTreeHead(8, random_tree(0), **options).cuda(), batch("cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = sum(head.loss(*inputs).values())
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_mixed_precision_trains_calibrates_and_tests(tmp_path, dtype):
    for split in ("train", "val", "test"):
        write_images(tmp_path / split, HUES, count=16)
    cfg = config(tmp_path, dict(paths=PATHS), post_processor=dict(target_accuracy=0.8))
    cfg.optim_wrapper.update(type="AmpOptimWrapper", dtype=dtype)
    assert evaluate(cfg, calibrate(cfg, train(cfg)), amp=True)["lca/accuracy"] == 100
