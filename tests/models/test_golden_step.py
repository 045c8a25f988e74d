"""The head against the stored step of golden_step.py, which needs no reference data."""

import json
from pathlib import Path

import pytest
import torch

from bilt_mm import Hierarchy, LogitsTreeHead

GOLDEN = json.loads(Path(__file__).with_name("golden_step.json").read_text())
every_case = pytest.mark.parametrize("case", GOLDEN["cases"].values(), ids=list(GOLDEN["cases"]))


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def assert_golden(now, stored):
    torch.testing.assert_close(now, tensor(stored), atol=1e-7, rtol=0)


def head_and_features(case):
    features = tensor(GOLDEN["inputs"]["features"]).requires_grad_()
    tree = Hierarchy.from_paths(GOLDEN["paths"])
    head = LogitsTreeHead(features.shape[1], tree, loss=case["loss"], activation=case["activation"]).double()
    for name, parameter in head.named_parameters():
        parameter.data.copy_(tensor(GOLDEN["inputs"][name]))
    return head, features


def targets_of(case):
    """Labels, or under Mixup the weight of each leaf."""
    if all(len(truths) == 1 for truths in case["truths"]):
        return torch.tensor([truths[0][0] for truths in case["truths"]])
    one_hot = torch.eye(len(GOLDEN["paths"]), dtype=torch.float64)
    return torch.stack([sum(share * one_hot[leaf] for leaf, share in truths) for truths in case["truths"]])


@every_case
def test_logits_probabilities_and_scores(case):
    head, features = head_and_features(case)
    for logits, stored in zip(head.level_logits(features), case["logits"], strict=True):
        assert_golden(logits, stored)
    samples = head.eval().predict(features)
    assert_golden(torch.stack([sample.pred_score for sample in samples]), case["probabilities"])
    assert_golden(torch.stack([sample.pred_rank_score for sample in samples]), case["scores"])
    assert [int(sample.pred_label) for sample in samples] == [row.index(max(row)) for row in case["scores"]]


@every_case
def test_losses_and_gradients(case):
    head, features = head_and_features(case)
    losses = torch.stack(list(head.loss(features, targets_of(case)).values()))
    assert_golden(losses, case["losses"])
    losses.sum().backward()
    inputs = {"features": features, **dict(head.named_parameters())}
    assert inputs.keys() == case["gradients"].keys()
    for name, values in inputs.items():
        assert_golden(values.grad, case["gradients"][name])
