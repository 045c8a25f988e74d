from statistics import fmean

import pytest
import torch
from trees import plain_distance, random_paths

from bilt_mm import Hierarchy, LCAMetric
from bilt_mm.errors import ClassMatchError
from bilt_mm.functional.lca import recall_scores

TREE = Hierarchy.from_paths([("p", "a"), ("p", "b"), ("q", "c"), ("q", "d")])


def score(tree, labels, scores, classes=None, field="pred_score", meta=None, **options):
    metric = LCAMetric(tree, **options)
    metric.dataset_meta = meta or dict(classes=classes or tree.classes)
    samples = [
        {"gt_label": torch.tensor([label]), "pred_score": -row, field: row}
        for label, row in zip(labels, scores, strict=True)
    ]
    metric.process(None, samples)
    assert all(len(row.ranked) <= max(metric.topk) for row in metric.results)
    return {key.removeprefix("lca/"): value for key, value in metric.evaluate(len(samples)).items()}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("field", ["pred_score", "pred_rank_score"])
def test_figures_match_plain_loops(seed, field):
    paths, generator = random_paths(seed), torch.Generator().manual_seed(seed)
    tree, depth = Hierarchy.from_paths(paths), max(map(len, paths))
    labels = torch.randint(12, (60,), generator=generator).tolist()
    scores = torch.rand(60, 12, generator=generator) + 0.3 * torch.eye(12)[labels]
    ranked = scores.argsort(descending=True).tolist()
    rows = [
        [plain_distance(paths[y], paths[leaf], depth) for leaf in order]
        for y, order in zip(labels, ranked, strict=True)
    ]
    mistakes = [row[0] for row in rows if row[0]]
    expected = {"accuracy": 100 * (1 - len(mistakes) / 60), "mistake_severity": sum(mistakes) / len(mistakes)}
    for k in (1, 5, 20):
        expected[f"hier_dist@{k}"] = sum(sum(row[:k]) / len(row[:k]) for row in rows) / 60
    for level in range(1, depth + 1):
        hits = [paths[y][:level] == paths[order[0]][:level] for y, order in zip(labels, ranked, strict=True)]
        expected[f"accuracy_level_{level}"] = 100 * sum(hits) / 60
        expected[f"mistakes_at_{level}"] = 100 * mistakes.count(level) / len(mistakes)
    recalls = [fmean(order[0] == y for y, order in zip(labels, ranked, strict=True) if y == k) for k in set(labels)]
    expected["mean_recall"] = 100 * fmean(recalls)
    assert score(tree, labels, scores, field=field) == pytest.approx(expected)


def test_recall_by_class_size():
    truths, predictions = torch.tensor([[0, 0, 1, 2, 2, 2, 2, 3], [0, 1, 1, 2, 0, 0, 0, 0]])
    scores = recall_scores(predictions, truths, 5, torch.tensor([19, 20, 100, 101, 1]))
    assert scores == {"mean_recall": 43.75, "recall_few": 50, "recall_medium": 62.5, "recall_many": 0}


def test_no_mistakes():
    result = score(TREE, range(4), torch.eye(4))
    assert (result["accuracy"], result["mistake_severity"], result["mistakes_at_2"]) == (100, 0, 0)


def test_a_tie_goes_to_the_leaf_that_argmax_predicts():
    tree = Hierarchy.from_paths([(str(leaf),) for leaf in range(50)])
    assert score(tree, [0], torch.ones(1, 50))["accuracy"] == 100


def test_a_flat_model_in_another_order_or_of_fewer_classes():
    result = score(TREE, [0, 1, 2], torch.eye(3)[[0, 0, 1]], classes=["d", "a", "b"])
    assert result["mistake_severity"] == 1.5
    assert result["hier_dist@20"] == pytest.approx((4 + 3 + 3) / 9)


def test_an_inner_label_counts_at_the_levels_it_knows():
    meta = dict(hierarchy=TREE.to_dict())
    result = score(TREE, [0, TREE.node("p"), TREE.node("q")], torch.eye(4)[[0, 1, 1]], meta=meta)
    assert result["accuracy"] == result["accuracy_level_2"] == 100
    assert result["accuracy_level_1"] == pytest.approx(200 / 3)


def test_outputs_of_unknown_meaning_are_refused():
    with pytest.raises(ClassMatchError, match="4 outputs, but 3 classes"):
        score(TREE, [0], torch.eye(4)[:1], classes=["a", "b", "d"])
