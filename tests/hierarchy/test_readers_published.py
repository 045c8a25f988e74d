"""Real taxonomies, and the distances published for them."""

import numpy as np
import pytest
from tree_files import in_python, offers

from bilt_mm import Hierarchy


@pytest.mark.parametrize(
    ("file", "published"),
    [
        ("trees/cifar100.csv", "cifar100"),
        ("trees/fgvc_aircraft.csv", "fgvc_aircraft"),
        ("trees/inat19.csv", "inat19"),
        ("trees/inat19_named.csv", "inat19"),
        ("trees/tiered_imagenet.csv", "tiered_imagenet"),
        ("trees/tiered_imagenet_padded.csv", "tiered_imagenet"),
        ("annotations/fgvc-aircraft-2013b", "fgvc_aircraft"),
        ("annotations/inat2019/val2019.json", "inat19"),
        ("annotations/inat2019/categories_named.json", "inat19"),
        ("annotations/inat2019/categories_obfuscated.json", "inat19"),
        ("annotations/inat2019/inaturalist19_isa.txt", "inat19"),
        ("annotations/imagenet/tiered_imagenet_isa.txt", "tiered_imagenet"),
    ],
)
def test_published_distances(shared_data, file, published):
    expected = np.load(shared_data / "trees" / f"{published}_distances.npz")["distances"]
    assert np.array_equal(Hierarchy.from_file(shared_data / file).distances(), expected)


@pytest.mark.parametrize(
    ("file", "sizes"),
    [
        ("trees/fashion_mnist.csv", [3, 6, 10]),
        ("images/grocery_store_tree.csv", [3, 43, 81]),
        ("annotations/inat2021/folder_names.txt", [3, 13, 51, 273, 1103, 4900, 10000]),
    ],
)
def test_level_sizes(shared_data, file, sizes):
    assert Hierarchy.from_file(shared_data / file).level_sizes == sizes


def counts(tree):
    """Nodes with the root, leaves, and the least and greatest depth of a leaf."""
    return tree.num_nodes, tree.num_classes, int(tree.node_depths[: tree.num_classes].min()), tree.depth


def test_google_products(shared_data):
    tree = Hierarchy.from_file(shared_data / "wild/google_product_taxonomy.en-US.txt")
    assert counts(tree) == (5796, 4748, 2, 7)


def test_open_images(shared_data):
    file = shared_data / "wild/open_images_bbox_labels_600_hierarchy.json"
    with pytest.raises(ValueError, match=r"several parents.*44 more"):
        Hierarchy.from_file(file)
    assert counts(Hierarchy.from_file(file, multiple_parents="first")) == (602, 525, 1, 5)


def test_nabirds(shared_data):
    wild = shared_data / "wild"
    tree = Hierarchy.from_file(wild / "nabirds_hierarchy.txt", names=wild / "nabirds_classes.txt")
    assert counts(tree) == (1011, 555, 3, 4)
    assert tree.names[tree.node("1")] == "Ducks, Geese, and Swans"


def test_speciesnet(shared_data):
    file = shared_data / "wild/speciesnet_labels.txt"
    offered = in_python(offers(file)[0])
    assert offered == {"columns": [1, 2, 3, 4, 5], "alias_columns": [0, 6], "keep_rankless": True}
    assert {"blank", "vehicle"} < set(Hierarchy.from_file(file, **offered).classes)
    with pytest.warns(UserWarning, match="2 rows without a rank: blank, vehicle"):
        tree = Hierarchy.from_file(file, columns=[1, 2, 3, 4, 5], alias_columns=[0, 6])
    assert tree.num_classes == 2121
    uuids = {line.split(";")[0] for line in file.read_text().splitlines()}
    assert len(uuids & {alias for aliases in tree.aliases.values() for alias in aliases}) == 2498 - 2


@pytest.mark.parametrize("file", ["imagenet_isa.txt", "wordnet.is_a.txt"])
def test_imagenet_animal(shared_data, file):
    names = shared_data / "annotations/imagenet/LOC_synset_mapping.txt"
    tree = Hierarchy.from_file(
        names.with_name(file), names=names, classes=names, first_classes=398, multiple_parents="first"
    )
    listed = [f"{tree.aliases[leaf][0]} {name}" for leaf, name in enumerate(tree.classes)]
    assert listed == names.read_text().splitlines()[:398]
