"""Checklists as people write and download them."""

import pytest

from bilt_mm import Hierarchy
from bilt_mm.calibration.checklist import listed_nodes
from bilt_mm.errors import InputError

TAXA = {
    ("Canidae", "Canis", "Canis lupus"): ["Wolf"],
    ("Canidae", "Canis", "Canis aureus"): ["Jackal, golden"],
    ("Felidae", "Lynx", "Lynx lynx"): ["Eurasian Lynx"],
    ("Felidae", "Lynx", "Lynx rufus"): ["Bobcat"],
    ("Ursidae", "Ursus", "Ursus arctos"): ["Bear"],
}
TREE = Hierarchy.from_paths(TAXA, aliases=TAXA)


def listed(folder, text, name="here.csv"):
    (folder / name).write_text(text)
    return [TREE.names[node] for node in listed_nodes(folder / name, TREE, TREE)]


@pytest.mark.parametrize(
    "text",
    [
        "genus,species\nCanis,lupus\nLynx,lynx\nUrsus,maritimus",
        "Canis lupus Linnaeus, 1758\nLynx lynx (L.)",
        "Canis lupus lupus\nLynx lynx",
        "* Wolf (Canis lupus)\n2. Luchs - Lynx lynx",
        "Canis lupus, Lynx lynx",
        "Canidae\n  Canis lupus\nFelidae\n  Lynx lynx\nUrsidae\n  Ursus maritimus",
        "Our valley,2024\nEnglish name,Scientific name\nCanidae,\nWolf,Canis lupus\nLuchs,Lynx lynx",
        "common name,species\nWolf,Canis lupus\nEurasian Lynx,Felis lynx",
        "species,prey\nCanis lupus,Ursus arctos\nLynx lynx,\nGulo gulo,Lynx rufus",
        "Canis lupus L., 1758;rare\nLynx lynx (L., 1758);common",
    ],
)
def test_the_wolf_and_the_lynx(tmp_path, text):
    assert listed(tmp_path, text) == ["Canis lupus", "Lynx lynx"]


def test_json_groups_and_names_with_commas(tmp_path):
    assert listed(tmp_path, '["Wolf", "Bear"]', "here.json") == ["Canis lupus", "Ursus arctos"]
    assert listed(tmp_path, "Felidae\nGulo gulo\nJackal, golden") == ["Canis aureus", "Felidae"]
    assert listed(tmp_path, "family,species\nFelidae,\nCanidae,Canis lupus") == ["Canis lupus", "Felidae"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("family,species\nCanidae,Canis latrans\nFelidae,Puma concolor", "knows nothing"),
        ("species,count\nCanis lupus,3\nLynx lynx,0", "'count' may say which"),
        ("Our valley,2024\nspecies,here\nCanis lupus,yes\nLynx lynx,no", "'here' may say which"),
    ],
)
def test_what_would_admit_too_much_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        listed(tmp_path, text)
