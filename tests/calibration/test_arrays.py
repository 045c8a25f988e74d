"""Post-processors and metrics on a user's own arrays."""

import io

import numpy as np
import pytest
import torch
from trees import random_tree

from bilt_mm import (
    GeneralizedLogitPostProcessor,
    Hierarchy,
    PostProcessor,
    SoftmaxClimbingPostProcessor,
    fallback_metrics,
    lca_metrics,
)
from bilt_mm.calibration.comparison import cost_table
from bilt_mm.calibration.kept_samples import KeptSamples
from bilt_mm.errors import InputError

TREE = random_tree(3)
ORDER = np.random.RandomState(0).permutation(12)
CLASSES = np.array(TREE.classes)[ORDER]


def samples(count=400):
    random = np.random.RandomState(count)
    labels = random.randint(12, size=count)
    return random.normal(0, 1.5, (count, 12)) - TREE.distances().numpy()[labels], labels


def stored_and_read(post):
    file = io.BytesIO()
    torch.save(post.state(), file)
    return PostProcessor.from_state(torch.load(io.BytesIO(file.getvalue()), weights_only=True))


@pytest.mark.parametrize("by_name", [False, True])
def test_columns_are_matched_by_name_here_and_in_later_calls(by_name):
    (logits, labels), (new, start) = samples(), samples(50)
    expected = GeneralizedLogitPostProcessor(TREE, target_accuracy=0.9).fit(logits, labels).predict(new, start)
    own_labels, own_start = np.argsort(ORDER)[labels], np.argsort(ORDER)[start]
    post = GeneralizedLogitPostProcessor(TREE, target_accuracy=0.9)
    post.fit(logits[:, ORDER], CLASSES[own_labels] if by_name else own_labels, classes=CLASSES)
    assert torch.equal(stored_and_read(post).predict(new[:, ORDER], own_start).node, expected.node)
    assert torch.equal(post.as_module()(torch.tensor(new[:, ORDER]), torch.tensor(own_start))[0], expected.node)


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ([*CLASSES[:-1], "other"], "not in the tree"),
        ([*CLASSES[:-1], CLASSES[0]], "both match"),
        (CLASSES[:-1], "names 11 columns"),
    ],
)
def test_names_that_do_not_fit_are_refused(classes, message):
    with pytest.raises(InputError, match=message):
        GeneralizedLogitPostProcessor(TREE).fit(*samples(), classes=classes)


@pytest.mark.parametrize("total", [1, 100], ids=["probabilities", "percentages"])
def test_probabilities_give_the_answers_of_their_logits(total):
    (logits, labels), (new, _) = samples(), samples(200)
    shares, new_shares = (total * torch.tensor(values).softmax(dim=1) for values in (logits, new))
    on_logits, on_shares = (GeneralizedLogitPostProcessor(TREE).fit(values, labels) for values in (logits, shares))
    expected = on_logits.predict(new).node
    assert torch.equal(on_logits.predict(new_shares).node, expected)
    assert torch.equal(on_shares.predict(new).node, expected)


def test_the_slides_estimator_takes_only_the_kind_that_it_was_fitted_on():
    logits, labels = samples()
    post = GeneralizedLogitPostProcessor(TREE, estimator="slides").fit(logits, labels)
    with pytest.raises(InputError, match="fitted on logits"):
        post.predict(torch.tensor(logits).softmax(dim=1))


def test_scores_of_no_clear_kind_are_refused_until_it_is_named():
    logits, labels = samples()
    cosines = torch.tensor(logits).sigmoid()
    with pytest.raises(InputError, match="Give score_kind=logits"):
        GeneralizedLogitPostProcessor(TREE).fit(cosines, labels)
    post = GeneralizedLogitPostProcessor(TREE).fit(cosines, labels, score_kind="logits")
    torch.testing.assert_close(post.seen.logits(12), cosines.float())


def test_a_group_that_holds_every_class_is_no_answer():
    tree = Hierarchy.from_paths([("butterflies", "monarch"), ("butterflies", "viceroy")])
    post = SoftmaxClimbingPostProcessor(tree, confidence=0.9).fit([[5.0, -5], [-5, 5]], [0, 1])
    assert post.predict([[5.0, -5], [-1, -1]]).node.tolist() == [0, tree.root]


def test_the_metrics_are_the_plain_ones_in_any_order_of_columns():
    logits, labels = samples()
    distances = TREE.distances().numpy()[labels, logits.argmax(axis=1)]
    found = lca_metrics(TREE, logits[:, ORDER], np.argsort(ORDER)[labels], CLASSES)
    assert (found["accuracy"], found["hier_dist@1"]) == pytest.approx((100 * (distances == 0).mean(), distances.mean()))
    answers = np.where(distances > 0, TREE.root, labels)
    found = fallback_metrics(TREE, answers, logits[:, ORDER], np.array(TREE.classes)[labels], CLASSES)
    assert (found["accuracy"], found["ic_withdrawn"], found["avg_sig"]) == pytest.approx(
        (1, 1, (distances == 0).mean())
    )


def test_inner_labels_are_kept_though_they_are_not_fitted_on():
    logits, labels = samples()
    labels[:5] = TREE.parents[0]
    with pytest.warns(UserWarning, match="inner node"):
        seen = stored_and_read(GeneralizedLogitPostProcessor(TREE).fit(logits, labels)).seen
    assert seen.labels.tolist() == labels.tolist()
    np.testing.assert_allclose(seen.logits(12), logits, rtol=1e-6)


def test_of_many_classes_the_highest_logits_and_the_total_are_kept():
    logits = 3 * torch.randn(5, 5000, generator=torch.Generator().manual_seed(0))
    seen = KeptSamples.of(
        logits, torch.zeros(5).long(), logits.argmax(dim=1), torch.full((5,), -1), torch.ones(5), torch.full((5,), -1)
    )
    assert seen.values.shape == (5, 64)
    torch.testing.assert_close(seen.logits(5000).log_softmax(dim=1).topk(64), logits.log_softmax(dim=1).topk(64))


def test_the_cost_of_each_goal_is_that_of_its_answers():
    logits, labels = samples()
    # As they are kept: one sample lies on the threshold, where rounding decides.
    logits = logits.astype(np.float32)
    post = GeneralizedLogitPostProcessor(TREE, confidence=0.7).fit(logits, labels)
    rows = cost_table(post).splitlines()[2:]
    assert [row.split()[0] for row in rows] == ["confidence", "90%", "95%", "99%"]
    assert post.goal == {"confidence": 0.7}
    nodes = post.set_goal(target_accuracy=0.95).predict(logits).node
    assert rows[2].split()[-3::2] == [f"{flags.double().mean():.0%}" for flags in (nodes < 12, nodes == TREE.root)]
