"""The scores of answers at any depth, and the rules' maths, against their plain definitions."""

import math

import pytest
import torch
from scipy import stats
from trees import random_tree

from bilt_mm import Hierarchy
from bilt_mm.errors import InputError
from bilt_mm.functional.cautions import answer_steps, climbing_cautions, reward_cautions
from bilt_mm.functional.conformal import conformal_caution, conformal_rank, conformal_scores, samples_needed
from bilt_mm.functional.fallback_scores import fallback_scores, is_correct, specificity_curve
from bilt_mm.functional.rings import Rings, running_posteriors

PETS = Hierarchy.from_paths([("dog", "husky"), ("dog", "corgi"), ("cat", "manx"), ("cat", "sphynx")])


def random_paths_with_posteriors(seed, samples=60):
    tree, generator = random_tree(seed), torch.Generator().manual_seed(seed)
    rings = Rings(tree)
    probabilities = (2 * torch.randn(samples, tree.num_classes, generator=generator)).softmax(dim=1)
    start, truths = probabilities.argmax(dim=1), probabilities.multinomial(1, generator=generator)[:, 0]
    nodes = rings.path_nodes[start]
    return (
        tree,
        nodes,
        running_posteriors(rings.around(probabilities, start)),
        rings.specificity[nodes],
        truths,
    )


def test_scores_of_a_worked_example():
    dog, cat, root = PETS.node("dog"), PETS.node("cat"), PETS.root
    answers = [0, 0, dog, root, cat, 2, dog, root, cat]
    flat = [0, 0, 0, 0, 0, 2, 1, 2, 2]
    assert fallback_scores(PETS, answers, flat, [0] * 9) == pytest.approx(
        {
            "accuracy": 6 / 9,
            "avg_sig": 3 / 9,
            "c_persist": 2 / 5,
            "c_soften": 1 / 5,
            "c_withdrawn": 1 / 5,
            "c_corrupt": 1 / 5,
            "ic_remain": 2 / 4,
            "ic_reform": 2 / 4,
            "ic_withdrawn": 1 / 4,
        }
    )


def test_a_share_of_nothing_is_zero():
    right, wrong = fallback_scores(PETS, [1], [1], [1]), fallback_scores(PETS, [1], [1], [0])
    assert {name for name, value in right.items() if value} == {"accuracy", "avg_sig", "c_persist"}
    assert {name for name, value in wrong.items() if value} == {"ic_remain"}
    assert set(fallback_scores(PETS, [], [], []).values()) == {0}


def test_a_node_over_every_leaf_is_a_withdrawal():
    tree = Hierarchy.from_paths([("life", "a"), ("life", "b")])
    scores = fallback_scores(tree, [tree.node("life")], [0], [0])
    assert (scores["c_withdrawn"], scores["avg_sig"]) == (1, 0)


@pytest.mark.parametrize("columns", [([0], [0], [4]), ([7], [0], [0]), ([0, 0], [0], [0]), ([0], [-1], [0])])
def test_bad_indices_are_refused(columns):
    with pytest.raises(InputError):
        fallback_scores(PETS, *columns)


@pytest.mark.parametrize("seed", range(5))
def test_ring_masses_are_sums_by_distance_however_small(seed):
    tree = random_tree(seed)
    logits = 12 * torch.randn(tree.num_classes, tree.num_classes, generator=torch.Generator().manual_seed(seed))
    probabilities, leaves, rings = logits.softmax(dim=1), torch.arange(tree.num_classes), Rings(tree)
    plain = torch.stack([(probabilities * (tree.distances() == r)).sum(1) for r in range(tree.depth + 1)], 1)
    torch.testing.assert_close(rings.around(probabilities, leaves), plain, rtol=1e-5, atol=1e-37)
    assert rings.ring_of(leaves[:, None], leaves).equal(tree.distances())


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("caution", [-0.6, 0.0, 0.7, 5.0, 60.0])
def test_reward_cautions_give_the_largest_reward(seed, caution):
    _, nodes, posteriors, specificity, _ = random_paths_with_posteriors(seed)
    best = ((specificity.double() + caution) * posteriors).argmax(dim=1, keepdim=True)
    steps = answer_steps(reward_cautions(posteriors, specificity), caution)
    assert nodes.gather(1, steps).equal(nodes.gather(1, best))


@pytest.mark.parametrize("seed", range(3))
def test_the_curve_holds_the_scores_at_every_caution(seed):
    tree, nodes, posteriors, specificity, truths = random_paths_with_posteriors(seed)
    cautions = climbing_cautions(posteriors.round(decimals=1), specificity)  # rounded, for ties
    curve = specificity_curve(tree, nodes, cautions, truths)
    points = []
    for caution in curve.cautions.nextafter(torch.tensor(math.inf)):
        scores = fallback_scores(tree, nodes.gather(1, answer_steps(cautions, caution))[:, 0], nodes[:, 0], truths)
        points.append((scores["accuracy"], scores["avg_sig"]))
    torch.testing.assert_close(torch.stack(curve[1:3], dim=1), torch.tensor(points, dtype=torch.float64))
    assert points[-1] == (1, 0)
    heights = [max(sig for accuracy, sig in points if accuracy > (step + 0.5) / 60) for step in range(60)]
    assert curve.area == pytest.approx(sum(heights) / 60)


@pytest.mark.parametrize("seed", range(3))
def test_conformal_scores_are_the_cautions_of_the_highest_wrong_nodes(seed):
    tree, nodes, posteriors, specificity, truths = random_paths_with_posteriors(seed)
    cautions, correct = reward_cautions(posteriors, specificity), is_correct(tree, nodes, truths[:, None])
    plain = cautions.masked_fill(correct, -math.inf).amax(dim=1).sort().values
    assert conformal_scores(cautions, correct).equal(plain)


def test_a_sample_left_out_is_covered_as_often_as_promised():
    # Over the n + 1 ways to leave one sample out, the coverage is exactly ceil((n + 1) target) / (n + 1).
    scores = torch.arange(42.0)
    covered = [score < conformal_caution(scores[scores != score], 0.9) for score in scores]
    assert sum(covered) == 38


@pytest.mark.parametrize("samples", [1, 18, 19, 44, 45, 99, 1000, 5000])
@pytest.mark.parametrize("target", [0.55, 0.95])
def test_conformal_ranks(samples, target):
    assert conformal_rank(samples, target) == -(-(samples + 1) * round(100 * target) // 100)
    ranks = torch.arange(1, samples + 1).numpy()
    enough = ranks[stats.beta.cdf(target, ranks, samples + 1 - ranks) <= 0.1]
    assert conformal_rank(samples, target, 0.1) == min(enough, default=samples + 1)
    for delta in (None, 0.1):
        assert (conformal_rank(samples, target, delta) <= samples) == (samples >= samples_needed(target, delta))
