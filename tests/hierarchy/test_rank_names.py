"""Headings that name ranks, and COCO's categories."""

import pytest
from tree_files import records, shown

from bilt_mm.errors import HierarchyError
from bilt_mm.hierarchy.categories import categories_tree
from bilt_mm.hierarchy.ranks import rank_columns


@pytest.mark.parametrize(
    ("header", "rows", "ranks"),
    [
        ("species,notes,Genus,sub-family,ORDER,class", "", "class,ORDER,sub-family,Genus,species"),
        ("taxon_id,taxon_species_name,taxon_family_name,common_name", "", "taxon_family_name,taxon_species_name"),
        ("TAXON_ORDER,SCI_NAME,ORDER,SPECIES_GROUP,PRIMARY_COM_NAME,FAMILY_COM_NAME", "", "ORDER,SCI_NAME"),
        ("genus,specificEpithet,scientificName,scientificNameAuthorship", "", "genus,scientificName"),
        ("scientificName,species,gbif_species_name", "", "species"),
        ("level_10,L2,level 1", "", "level 1,L2,level_10"),
        ("Class Name,Class ID,Coarse Class Name", "", "Coarse Class Name,Class Name"),
        ("fine_label,fine_name,coarse_label,coarse_name", "0x0A", "coarse_name,fine_name"),
        ("taxon_order_name,taxon_class_name,iconic_taxon_name", "", "taxon_class_name,taxon_order_name"),
        ("Product name,Category,Main category", "", "Main category,Category,Product name"),
        ("subcategory,category", "", "category,subcategory"),
        ("class,superclass", "", "superclass,class"),
        ("department,product,variety", "", "department,product,variety"),
        ("kind,group,name", "PAw PAx QAy RBz", "group,kind,name"),
        ("kind,group,name", "APw APx AQy BRz", "kind,group,name"),
        ("class,family", "Ax Ay Bz", "class,family"),
        ("class,family", "xA yA zB", "family,class"),
        ("group,variety", "Ax Ay Bx By Cx Cy", "group,variety"),
        ("hospital,finding,level,match_type,Class 1", "", ""),
    ],
)
def test_ranks_are_found_and_ordered(header, rows, ranks):
    headings = header.split(",")
    found = rank_columns(headings, list(zip(*rows.split(), strict=True)))
    assert ",".join(headings[at] for at in found) == ranks


@pytest.mark.parametrize(
    ("categories", "expected", "nodes"),
    [
        (records("id name supercategory", (90, "x", "A"), (2, "y", "A")), "A/y A/x", {"2": 0, "90": 1}),
        (records("id name supercategory", (0, "A", "none"), (1, "x", "A")), "A/x", {"0": 1, "1": 0}),
        (records("id name genus family", (0, "empty", None, ""), (1, "x", "P", "A")), "empty A/P/x", {"0": 0, "1": 1}),
        (records("id name", (1, "crane"), (0, "crane")), "crane (0) crane (1)", {"0": 0, "1": 1}),
        (
            records("id name supercategory kingdom phylum class order family genus", (5, "G a", "Birds", *"KPCOFG")),
            "K/P/C/O/F/G/G a",
            {"5": 0},
        ),
    ],
)
def test_categories_give_a_tree_and_the_node_of_each_id(categories, expected, nodes):
    tree, found = categories_tree(categories)
    assert (shown(tree), found) == (expected, nodes)


@pytest.mark.parametrize("second", [{"id": 1, "name": "y"}, {"id": 2}, {"name": "y"}, "y"])
def test_a_category_needs_a_name_and_an_id_of_its_own(second):
    with pytest.raises(HierarchyError, match="position 1"):
        categories_tree([{"id": 1, "name": "x"}, second])
