import pytest
import torch
from torch.nn import functional as F

from bilt_mm import Hierarchy
from bilt_mm.models import TreePriorHead

TREE = Hierarchy.from_paths([("a", "b", "1"), ("a", "b", "2"), ("a", "c", "3"), ("4",), ("d", "5"), ("d", "6")])


@pytest.mark.parametrize("balance", [0.0, 1.0])
def test_it_follows_its_formulas(balance):
    torch.manual_seed(0)
    head = TreePriorHead(5, TREE, smoothing=0.2, sharpness=1.5, coarse_weight=0.7, balance=balance)
    features, labels, sizes = torch.randn(24, 5), torch.arange(24) % 6, torch.tensor([50.0, 3, 9, 1, 20, 7])
    assert not head(features).any()
    head.set_class_sizes(sizes)
    for parameter in head.parameters():
        torch.nn.init.normal_(parameter)
    weights = head.fc.weight.clone()
    for group in ("a", "b", "d"):
        weights[TREE.leaves_under(group)] += head.group_weight[TREE.node(group) - 6]
    logits, distances = F.linear(features, weights, head.fc.bias), TREE.distances().float()
    torch.testing.assert_close(head(features), logits)
    torch.testing.assert_close(head.rank(logits)[1], -logits.softmax(dim=1) @ distances)

    adjusted, losses = logits + balance * sizes.log(), head.loss(features, labels)
    target = 0.8 * F.one_hot(labels) + 0.2 * (-1.5 * distances[labels]).softmax(dim=1)
    torch.testing.assert_close(losses["loss_leaf"], F.cross_entropy(adjusted, target))
    kin = [-(adjusted.softmax(dim=1) * (distances[labels] <= step)).sum(dim=1).log().mean() for step in (1, 2)]
    torch.testing.assert_close(losses["loss_coarse"], 0.7 * sum(kin) / 2)
