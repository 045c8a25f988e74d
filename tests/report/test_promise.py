import pytest

from bilt_mm import Hierarchy
from bilt_mm.calibration.outcomes import Answer, Outcome, Outcomes
from bilt_mm.report.trust import promise_by_part

TREE = Hierarchy.from_paths([("dog", "husky"), ("dog", "corgi"), ("cat", "tabby"), ("cat", "manx")])


def outcome(truth, answer):
    return Outcome(TREE.node(truth), [0], 0.5, 0, Answer(TREE.node(answer), 1.0, 0, 0.5, [], []))


def test_accuracy_by_part_with_wilsons_interval():
    pairs = [("husky", "husky")] * 5 + [("husky", "dog")] * 3 + [("husky", "corgi")] * 2 + [("manx", "dog")] * 2
    parts = promise_by_part(Outcomes(TREE, [outcome(*pair) for pair in pairs]))
    assert [(row["path"], row["accuracy"]) for row in parts["by_branch"]] == [(("cat",), 0), (("dog",), 0.8)]
    assert [(row["depth"], row["images"], row["accuracy"]) for row in parts["by_depth"]] == [(2, 7, 5 / 7), (1, 5, 0.6)]
    husky = parts["by_class"][1]
    # The interval's ends are the shares from which 0.8 lies 1.96 standard errors away.
    for end in (husky["low"], husky["high"]):
        assert abs(0.8 - end) / (end * (1 - end) / 10) ** 0.5 == pytest.approx(1.96)
