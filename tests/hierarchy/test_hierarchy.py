import doctest
import json

import pytest
import torch
from trees import level_classes, plain_distance, random_paths

from bilt_mm import Hierarchy
from bilt_mm.errors import ClassMatchError, HierarchyError
from bilt_mm.functional.distance import distance_product, distance_rows
from bilt_mm.hierarchy import as_hierarchy, match_classes
from bilt_mm.hierarchy import tree as tree_module
from bilt_mm.models.heads.relations import FactoredRelation


def tree_of(*paths, **options):
    return Hierarchy.from_paths([path.split("/") for path in paths], **options)


@pytest.mark.parametrize("seed", range(10))
def test_levels_and_distances_match_plain_loops(seed):
    paths = random_paths(seed)
    tree = Hierarchy.from_paths(paths)
    assert [tree.path(leaf) for leaf in range(tree.num_classes)] == paths
    for level in range(1, tree.depth + 1):
        classes = level_classes(paths, level)
        assert [tree.path(node) for node in tree.level_nodes[level - 1]] == classes
        assert tree.level_labels[: len(paths), level - 1].tolist() == [classes.index(p[:level]) for p in paths]
        assert tree.distances(level).tolist() == [[plain_distance(a, b, level) for b in classes] for a in classes]
    for node in range(tree.num_nodes):
        start = tree.path(node)
        under = [leaf for leaf, path in enumerate(paths) if path[: len(start)] == start]
        assert tree.leaves_under(node) == under
        assert tree.leaf_counts[node] == len(under)


@pytest.mark.parametrize("seed", range(5))
def test_distances_from_the_tree_match_the_matrix(seed):
    tree = Hierarchy.from_paths(random_paths(seed))
    generator = torch.Generator().manual_seed(seed)
    for level, size in enumerate(tree.level_sizes, start=1):
        parents = FactoredRelation(tree, level, False, 1).affinity(0, torch.float64).parents
        dense = tree.distances(level).double()
        weights = torch.randn(3, size, generator=generator, dtype=torch.float64, requires_grad=True)
        torch.testing.assert_close(distance_product(weights, parents), weights @ dense)
        assert torch.autograd.gradcheck(distance_product, (weights, parents))
        assert torch.equal(distance_rows(torch.arange(size), parents, torch.float64), dense)


def test_the_example_in_the_docstring_runs():
    results = doctest.testmod(tree_module)
    assert results.attempted and not results.failed


def test_one_name_under_two_parents_is_two_nodes():
    tree = tree_of("A/B/D/E", "A/C/D/F")
    assert tree.names.count("D") == 2
    assert tree.distances()[0, 1] == 3


def test_distance_counts_from_the_deepest_leaf():
    distances = tree_of("a/x", "a/y", "b/c/u", "b/c/v").distances()
    assert (distances[0, 1], distances[2, 3]) == (2, 1)


def test_blank_ranks_stay_aligned_and_apart():
    tree = tree_of("Chordata//OrderA", "Mollusca//OrderB", "Chordata//OrderC", "Chordata/Aves/OrderD")
    assert tree.level_sizes == [2, 4, 4]
    assert tree.distances()[0].tolist() == [0, 3, 2, 2]


def test_listing_inner_nodes_changes_nothing():
    assert tree_of("b", "a", "a/x", "b/y", "a/x") == tree_of("a/x", "b/y")


def test_a_large_tree_needs_no_dense_matrix():
    tree = Hierarchy.from_paths((f"g{leaf // 100}", f"s{leaf}") for leaf in range(200_000))
    assert tree.level_sizes == [2_000, 200_000]
    assert tree.leaves_under("g3") == list(range(300, 400))


@pytest.mark.parametrize(
    ("paths", "message"),
    [([], "empty"), ([["", ""]], "no names"), (["a/b"], "sequence"), ([["a"] * 65], "limit")],
)
def test_bad_paths_are_refused(paths, message):
    with pytest.raises(HierarchyError, match=message):
        Hierarchy.from_paths(paths)


def test_format_1_opens():
    stored = {
        "format_version": 1,
        "parents": [3, 3, 4, 4, 4],
        "names": ["x", "y", "b", "a", "root"],
        "num_classes": 3,
        "aliases": [[0, "id0"]],
        "level_names": ["kind", "class"],
    }
    tree = tree_of("a/x", "a/y", "b", aliases={("a", "x"): ["id0"]}, level_names=["kind", "class"])
    assert json.loads(json.dumps(tree.to_dict())) == stored
    assert as_hierarchy(stored) == tree
    assert as_hierarchy(stored).node("id0") == 0
    with pytest.raises(HierarchyError, match="Upgrade"):
        as_hierarchy(stored | {"format_version": 2})


@pytest.mark.parametrize("name", ["cifar100", "fashion_mnist"])
def test_built_in_trees_are_the_reference_ones(shared_data, name):
    reference, built_in = Hierarchy.from_file(shared_data / "trees" / f"{name}.csv"), as_hierarchy(name)
    assert built_in.classes == reference.classes
    assert torch.equal(built_in.distances(), reference.distances())


class TestMatching:
    def test_spelling_is_forgiven_where_it_is_unambiguous(self):
        tree = tree_of("apple/granny smith", "apple/Gala", "pear/Poiré")
        assert match_classes(tree, ["POIRE\u0301", "Granny_Smith", "gala"]) == [2, 0, 1]

    def test_an_exact_name_beats_a_similar_one(self):
        tree = tree_of("a/red_fox", "b/Red fox")
        assert match_classes(tree, ["Red fox", "red_fox"]) == [1, 0]
        with pytest.raises(ClassMatchError, match="could be any of 'a/red_fox', 'b/Red fox'"):
            match_classes(tree, ["RED-FOX"])

    def test_a_missing_class_gets_suggestions(self):
        with pytest.raises(ClassMatchError, match=r"'Grany_Smith' \(nearest: 'apple/granny smith'\)"):
            match_classes(tree_of("apple/granny smith", "pear/anjou"), ["Grany_Smith"])

    def test_namesakes_are_told_apart_by_id_or_path(self):
        tree = tree_of("bird/crane", "machine/crane", aliases={("bird", "crane"): ["n1"]})
        assert match_classes(tree, ["machine > crane", "n1"]) == [1, 0]
        assert match_classes(tree, [("machine", "crane"), "bird/crane"]) == [1, 0]
        with pytest.raises(ClassMatchError, match="could be any of"):
            match_classes(tree, ["crane"])

    def test_two_classes_never_share_a_leaf_by_accident(self):
        tree = tree_of("bird/crane", "bird/stork")
        for classes in (["crane", "crane"], ["crane", "Crane"]):
            with pytest.raises(ClassMatchError, match="both match"):
                match_classes(tree, classes)
        assert match_classes(tree, ["crane", "grus"], {"grus": "crane"}) == [0, 0]

    def test_a_folder_may_skip_a_rank_but_not_contradict_one(self):
        tree = tree_of("veg/mushroom/brown cap", "bird/stork", "machine/crane", "fruit/lime/lime")
        assert match_classes(tree, [("veg", "brown cap"), ("fruit", "lime"), ("odd", "stork")]) == [0, 3, 1]
        with pytest.raises(ClassMatchError, match="not in the tree"):
            match_classes(tree, [("bird", "crane")])

    def test_a_name_of_a_leaf_and_of_an_inner_node(self):
        tree = tree_of("fruit/orange", "juice/orange/pulp", "juice/orange/smooth")
        assert match_classes(tree, ["orange", "pulp", "smooth"]) == [0, 1, 2]
        for classes in (["orange", "juice"], ["orange", "pulp"]):
            with pytest.raises(ClassMatchError, match="could be any of"):
                match_classes(tree, classes)


def test_a_file_of_to_dict_is_read_as_it_is(tmp_path):
    paths = [("2024", "a > b"), ("2024", "<b>IMG_1.jpg"), ("=x", "-----"), ("name",)]
    tree = Hierarchy.from_paths(paths, aliases={("name",): ["7"]}, level_names=["year", "thing"])
    (tmp_path / "tree.json").write_text(json.dumps(tree.to_dict()) + "\n")
    assert Hierarchy.from_file(tmp_path / "tree.json").to_dict() == tree.to_dict()
