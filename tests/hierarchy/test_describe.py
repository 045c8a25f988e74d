import pytest
from trees import random_tree

from bilt_mm import Hierarchy
from bilt_mm.hierarchy.describe import describe, draw, note_repeats


def tree_of(paths):
    return Hierarchy.from_paths(path.split("/") for path in paths.split(","))


def test_small_tree():
    assert describe(tree_of("dog/husky,cat,dog/corgi")).splitlines() == [
        "├── dog",
        "│   ├── husky",
        "│   └── corgi",
        "└── cat",
        "",
        "3 classes in 2 levels:",
        "  level_1  2",
        "  level_2  3",
    ]


def test_levels_that_do_not_fit_are_folded():
    assert draw(tree_of("a/x,a/y,b/z,c"), 4) == ["├── a (2 classes)", "├── b (1 class)", "└── c"]
    assert draw(tree_of("a/x,a/y,b/z,c"), 2) == ["├── a (2 classes)", "└── ... and 2 more"]


@pytest.mark.parametrize("seed", range(3))
def test_the_drawing_keeps_to_its_limit(seed):
    tree = random_tree(seed, leaves=40)
    assert len(draw(tree)) == tree.num_nodes - 1
    assert all(0 < len(draw(tree, limit)) <= limit for limit in range(1, tree.num_nodes))


def test_notes_on_possible_typos():
    assert note_repeats(tree_of("A/B/D/E,A/C/D/F"))[1:] == ["  D: A > B > D; A > C > D"]
    heading, note = note_repeats(tree_of("Sea bird/x,seabird/y"))
    assert "case or spacing" in heading
    assert note == "  Sea bird: Sea bird; seabird"


def test_padding_is_not_worth_a_note():
    assert note_repeats(tree_of("Fruit/Lime/Lime/Lime,Fruit///Kiwi")) == []


def test_control_characters_are_escaped():
    name = "\x1b[2J\u202e\n"
    text = describe(Hierarchy.from_paths([("a", name), ("b", name)], level_names=["\x07", "c"]))
    assert r"\x1b[2J\u202e\n" in text
    assert text.replace("\n", "").isprintable()
