"""Unseen classes, a place's own mix, checklists and drift: on made-up logits, and on real ones where they are."""

import numpy as np
import pytest
import torch

from bilt_mm import GeneralizedLogitPostProcessor, Hierarchy, PostProcessor
from bilt_mm.calibration.drift import drift_warning, signs_of
from bilt_mm.errors import CalibrationError
from bilt_mm.functional.conformal import conformal_caution, conformal_scores, weighted_caution, weighted_scores
from bilt_mm.functional.fallback_scores import is_correct

TREE = Hierarchy.from_paths([(f"k{leaf // 12}", f"g{leaf // 3}", f"s{leaf}") for leaf in range(36)])
KINSHIP = 3 - TREE.distances().float()
pytestmark = pytest.mark.filterwarnings("ignore:.*absent from the calibration")


def known(count, seed, shares=None):
    random = torch.Generator().manual_seed(seed)
    labels = (torch.ones(36) if shares is None else shares).multinomial(count, True, generator=random)
    return 1.9 * KINSHIP[labels] + 1.2 * torch.randn(count, 36, generator=random), labels


def unseen(classes, each, seed):
    """Each class looks much like one leaf, and belongs to that one's group."""
    random = torch.Generator().manual_seed(seed)
    lookalikes = torch.randint(36, (classes,), generator=random).repeat_interleave(each)
    logits = 1.3 * KINSHIP[lookalikes] + 1.2 * torch.randn(len(lookalikes), 36, generator=random)
    return logits, TREE.ancestors[lookalikes, 2], [f"new {row // each}" for row in range(len(logits))]


def fitted(share=None, classes=16):
    post, (logits, labels) = GeneralizedLogitPostProcessor(TREE, target_accuracy=0.95, unseen=share), known(1200, 0)
    if not share:
        return post.fit(logits, labels)
    more, nodes, names = unseen(classes, 20, 1)
    return post.fit(torch.cat([logits, more]), torch.cat([labels, nodes]), outside=[None] * 1200 + names)


def accuracy(post, logits, truths):
    return float(is_correct(TREE, post.predict(logits).node, truths).float().mean())


@pytest.fixture(scope="module")
def closed():
    return fitted()


@pytest.fixture(scope="module")
def opened():
    return fitted(0.2)


def test_the_target_holds_with_other_unseen_classes(closed, opened):
    old, new = known(4000, 2), unseen(100, 10, 3)[:2]
    without, with_them = (0.8 * accuracy(post, *old) + 0.2 * accuracy(post, *new) for post in (closed, opened))
    assert without < 0.92 and 0.945 < with_them < 0.99
    assert (opened.predict(old[0]).node != TREE.root).float().mean() > 0.95
    assert opened.predict(new[0]).unseen.mean() > 2 * opened.predict(old[0]).unseen.mean()
    assert closed.predict(old[0]).unseen is None


def test_too_few_unseen_classes_are_refused_with_the_number():
    with pytest.raises(CalibrationError, match="at least 4 classes"):
        fitted(0.2, classes=3)
    assert fitted(0.2, classes=4).fitted


@pytest.mark.parametrize("share", [None, 0.2])
def test_a_leaf_is_the_answer_if_it_reaches_its_threshold(closed, opened, share):
    answers = (opened if share else closed).predict(torch.cat([known(500, 3)[0], unseen(20, 5, 3)[0]]))
    margins, is_leaf = answers.path_confidence[:, 0] - answers.threshold, answers.node < 36
    assert 0.05 < is_leaf.float().mean() < 0.95
    assert margins[is_leaf].min() > -1e-4 and margins[~is_leaf].max() < 1e-4


def test_adapting_helps_at_a_skewed_place(closed):
    logits, labels = known(2000, 4, (1.0 + torch.arange(36) * 7 % 36) ** -1.2)
    adapted = closed.adapt(logits)
    before, after = ((post.predict(logits).node < 36).float().mean() for post in (closed, adapted))
    assert after > before + 0.05 and accuracy(adapted, logits, labels) > 0.935
    assert closed.shift is None


@pytest.mark.parametrize("count", [1, 10, 100, 2000])
def test_adapting_without_a_shift_changes_nothing(closed, count):
    logits = known(count, 5)[0]
    assert torch.equal(closed.adapt(logits).predict(logits).node, closed.predict(logits).node)


def test_a_few_pictures_change_nothing_however_skewed(closed):
    assert closed.adapt(known(99, 5, (torch.arange(36) < 3).float())[0]).shift is None


def test_a_checklist_limits_the_answers(closed):
    listed = torch.zeros(36).index_fill(0, torch.tensor([*range(12), 15, 16, 17, 30]), 1)
    post, (logits, labels) = closed.only(["k0", "g5", "s30"]), known(2000, 6, listed)
    leaves = post.predict(known(500, 7)[0]).path_nodes[:, 0]
    assert listed[leaves].all() and accuracy(post, logits, labels) > 0.93
    with pytest.raises(ValueError, match="s99"):
        closed.only(["s99"])


def test_what_is_stored_answers_alike(opened, tmp_path):
    logits = known(1000, 8, torch.arange(1.0, 37) ** -1.5)[0]
    for post in (opened, opened.adapt(logits), opened.only(["k0", "k1"])):
        torch.save(post.state(), tmp_path / "post.pth")
        restored = PostProcessor.from_state(torch.load(tmp_path / "post.pth", weights_only=True))
        torch.testing.assert_close(tuple(restored.predict(logits)), tuple(post.predict(logits)))
        torch.testing.assert_close(restored.predict(logits).unseen, post.predict(logits).unseen)


@pytest.mark.parametrize("target", [0.8, 0.9, 0.95])
def test_equal_weights_give_the_plain_threshold(target):
    random = torch.Generator().manual_seed(0)
    cautions = torch.rand(200, 4, generator=random).sort(dim=1).values
    correct = torch.arange(4) >= torch.randint(4, (200, 1), generator=random)
    weighted = weighted_scores(cautions, correct, torch.full((200,), 1 / 201).double())
    assert weighted_caution(*weighted, target, None) == conformal_caution(
        conformal_scores(cautions, correct), target, None
    )


def test_drift_is_noticed_and_ordinary_batches_pass(closed):
    sizes = np.resize([3, 30, 300], 60)
    assert not any(drift_warning(closed, signs_of(known(int(size), 10 + at)[0])) for at, size in enumerate(sizes))
    assert "less sure" in drift_warning(closed, signs_of(unseen(30, 5, 9)[0]))
    assert "another mix" in drift_warning(closed, signs_of(known(300, 9, (torch.arange(36) < 6).float())[0]))
