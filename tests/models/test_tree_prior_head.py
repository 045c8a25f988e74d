import pytest
import torch
from torch.nn import functional as F

from bilt_mm import Hierarchy
from bilt_mm.models import TreePriorHead

TREE = Hierarchy.from_paths([("a", "b", "1"), ("a", "b", "2"), ("a", "c", "3"), ("4",), ("d", "5"), ("d", "6")])


@pytest.mark.parametrize("balance", [0.0, 1.0])
def test_it_follows_its_formulas(balance):
    torch.manual_seed(0)
    head = TreePriorHead(5, TREE, sharing=0.3, smoothing=0.2, coarse_weight=0.7, balance=balance)
    features, labels, sizes = torch.randn(24, 5), torch.arange(24) % 6, torch.tensor([50.0, 3, 9, 1, 20, 7])
    assert not head(features).any()
    head.set_class_sizes(sizes)
    for parameter in head.parameters():
        torch.nn.init.normal_(parameter)
    weights = head.fc.weight.clone()
    for group in ("a", "b", "d"):
        weights[TREE.leaves_under(group)] += 0.3 * head.group_weight[TREE.node(group) - 6]
    logits, distances = F.linear(features, weights, head.fc.bias), TREE.distances().float()
    torch.testing.assert_close(head(features), logits)

    adjusted, losses = logits + balance * sizes.log(), head.loss(features, labels)
    torch.testing.assert_close(losses["loss_leaf"], F.cross_entropy(adjusted, labels, label_smoothing=0.2))
    kin = [-(adjusted.softmax(dim=1) * (distances[labels] <= step)).sum(dim=1).log().mean() for step in (1, 2)]
    torch.testing.assert_close(losses["loss_coarse"], 0.7 * sum(kin) / 2)
