"""Made-up classes in the shapes in which well-known tools and data sets list theirs."""

import ast
import re

import pytest
from tree_files import paths, write

from bilt_mm import Hierarchy
from bilt_mm.errors import HierarchyError

TAXA = [
    ("Carnivora", "Felidae", "Lynx", "Lynx lynx"),
    ("Carnivora", "Felidae", "Lynx", "Lynx rufus"),
    ("Carnivora", "Felidae", "Puma", "Puma concolor"),
    ("Carnivora", "Ursidae", "Ursus", "Ursus arctos"),
    ("Rodentia", "Sciuridae", "Tamias", "Tamias minimus"),
    ("Rodentia", "Muridae", "Mus", "Mus musculus"),
]
SPECIES = [taxon[-1:] for taxon in TAXA]
NAMES = [taxon[-1] for taxon in TAXA]
NODES = list(dict.fromkeys(taxon[:depth] for taxon in TAXA for depth in range(1, 5)))


def lines(header, row):
    """``row`` is filled in with each taxon's names, its epithet, and its number from 0 (i) and from 1 (n)."""
    rows = [row.format(*taxon, e=taxon[3].split()[1], i=i, n=i + 1, odd=i % 2) for i, taxon in enumerate(TAXA)]
    return "\n".join([header, *rows])


READ = {
    "imagenet_class_index.json": ({i: [f"n0144076{i}", name] for i, name in enumerate(NAMES)}, SPECIES),
    "name_then_wnid.json": ({i: [name, f"n0144076{i}"] for i, name in enumerate(NAMES)}, SPECIES),
    "config.json": ({"architectures": ["ViT"], "id2label": dict(reversed([*enumerate(NAMES)]))}, SPECIES),
    "data.yaml": (f"train: ../a\nnc: 6\nnames: {NAMES}\nroboflow:\n  version: 2", SPECIES),
    "cub_classes.txt": (lines("", "{n} 00{n}.{e}"), [(f"00{i + 1}.{n.split()[1]}",) for i, n in enumerate(NAMES)]),
    "class_labels_indices.csv": (lines("index,mid,display_name", '{i},/m/0{i}x,"{3}"'), SPECIES),
    "ontology.json": (
        [
            {
                "id": f"/m/0{i}x",
                "name": node[-1],
                "positive_examples": ["a clip"],
                "child_ids": [f"/m/0{j}x" for j, other in enumerate(NODES) if other[:-1] == node],
                "restrictions": [],
            }
            for i, node in enumerate(NODES)
        ],
        TAXA,
    ),
    "darwin_core.csv": (
        lines(
            "taxonID,order,family,genus,specificEpithet,scientificName,scientificNameAuthorship,taxonRank",
            "90{i},{0},{1},{2},{e},{3},L. 175{odd},species",
        ),
        TAXA,
    ),
    "dotted_paths.csv": (lines("label_id,full_path,label", "{i},{0}.{1}.{2}.{3},{3}"), TAXA),
}
ADVISED = {
    "gbif.csv": (
        lines(
            "taxonKey,scientificName,numberOfOccurrences,taxonRank,order,family,genus,species,iucnRedListCategory",
            "240{i},{3} L.,{n}7,SPECIES,{0},{1},{2},{3},L{odd}",
        ),
        TAXA,
    ),
    "ebird.csv": (
        lines(
            "TAXON_ORDER,CATEGORY,SPECIES_CODE,PRIMARY_COM_NAME,SCI_NAME,ORDER,FAMILY,REPORT_AS",
            "{n}5,species,{e}1,Common {e},{3},{0},{1},",
        ),
        [(order, family, species) for order, family, _, species in TAXA],
    ),
}


@pytest.mark.parametrize("name", READ)
def test_is_read(tmp_path, name):
    content, expected = READ[name]
    assert paths(Hierarchy.from_file(write(tmp_path / name, content))) == expected


@pytest.mark.parametrize("name", ADVISED)
def test_the_one_offer_is_right(tmp_path, name):
    content, expected = ADVISED[name]
    file = write(tmp_path / name, content)
    with pytest.raises(HierarchyError) as error:
        Hierarchy.from_file(file)
    (offer,) = re.findall(r"(columns=\[.*?) for \d+ classes", str(error.value))
    options = {key: ast.literal_eval(value) for key, value in (option.split("=") for option in offer.split())}
    assert paths(Hierarchy.from_file(file, **options)) == expected


def test_places_initials_are_not_taken_for_groups(tmp_path):
    file = write(tmp_path / "t.txt", "/a/abbey 0\n/a/alley 1\n/b/bar 2\n/c/church/indoor 3\n/c/church/outdoor 4")
    with pytest.raises(HierarchyError, match='separator=False for 5 classes such as "/a/abbey"'):
        Hierarchy.from_file(file)


@pytest.mark.parametrize("content", ["cat,dog,owl,fox", 'group,classes\nA,"x, y"\nB,"z, w"'])
def test_a_row_that_lists_members_is_pointed_out(tmp_path, content):
    with pytest.warns(UserWarning, match="give each a row of its own"):
        Hierarchy.from_file(write(tmp_path / "t.csv", content))
