"""Names that resemble ids or paths stay names. Checkpoints depend on these trees and their class order."""

import pytest
from tree_files import brief, in_python, offers, paths, records, write

from bilt_mm import Hierarchy

FLAT = [
    ["4:3", "16:9", "16:10", "1:1"],
    ["Star Wars: Andor", "Star Wars: Rebels", "Alien: Covenant"],
]
PAIRS = [
    [("Peugeot", "208"), ("Fiat", "500"), ("Porsche", "911")],
    [("Airbus", "A320"), ("Boeing", "B737"), ("Embraer", "E190")],
    [("A300", "Beluga"), ("A320", "neo"), ("B747", "Jumbo")],
    [("A320", "neo"), ("A320", "ceo"), ("A330", "neo"), ("A330", "ceo")],
    [("737", "MAX"), ("737", "NG"), ("747", "SP"), ("747", "NG")],
    [("2019", "red"), ("2019", "white"), ("2020", "red"), ("2020", "white")],
    [("Storm", "Category 2"), ("Storm", "Category 1"), ("Quake", "Level 3")],
    [("shoe", "size 0"), ("boot", "size 1"), ("boot", "size 2"), ("clog", "size 3")],
    [("bolt", "1/2"), ("bolt", "1/4"), ("nut", "3/4")],
    [("Gulls", "Herring/Caspian"), ("Gulls", "Herring/Lesser"), ("Ducks", "Scaup/Tufted"), ("Ducks", "Teal")],
]
WRITERS = {
    "table.csv": lambda pairs: "\n".join(map(",".join, [("family", "variant"), *pairs])),
    "paths.txt": lambda pairs: "\n".join(map(" > ".join, pairs)),
    "lists.json": lambda pairs: pairs,
    "nested.json": lambda pairs: {top: [name for group, name in pairs if group == top] for top, _ in pairs},
}


@pytest.mark.parametrize("file", ["t.txt", "t.json"])
@pytest.mark.parametrize("names", FLAT, ids=brief)
def test_a_list_stays_flat(tmp_path, file, names):
    tree = Hierarchy.from_file(write(tmp_path / file, "\n".join(names) if file == "t.txt" else names))
    assert list(tree.classes) == names


@pytest.mark.parametrize(
    "names", [["1 euro cent", "2 pence piece", "5 dollar bill"], ["Google Pixel 3", "Nokia Lumia 1", "Fair Phone 2"]]
)
def test_numbers_that_do_not_count_the_lines_are_never_taken_for_ids(tmp_path, names):
    assert Hierarchy.from_file(write(tmp_path / "t.json", names)).classes == names
    file = write(tmp_path / "t.txt", "\n".join(names))
    assert Hierarchy.from_file(file, **in_python(offers(file)[1])).classes == names


@pytest.mark.parametrize("file", WRITERS)
@pytest.mark.parametrize("pairs", PAIRS, ids=brief)
def test_two_ranks_stay_whole(tmp_path, file, pairs):
    assert paths(Hierarchy.from_file(write(tmp_path / file, WRITERS[file](pairs)))) == pairs


@pytest.mark.parametrize(
    ("file", "content", "options", "expected"),
    [
        ("t.csv", "group,class\nround,0\nbar,1\ncurl,2", {}, "round>0 bar>1 curl>2"),
        ("t.csv", "level1,level2\n1,cat\n2,dog\n3,owl", {}, "1>cat 2>dog 3>owl"),
        ("t.csv", "0,elm,x\n1,oak,y\n1,oak,z", {}, "0>elm>x 1>oak>y 1>oak>z"),
        ("t.csv", "group,class\nA,a/x\nA,a/y\nB,b/z", {"columns": ["class"]}, "a/x a/y b/z"),
        ("t.txt", "Apple > Gala\nApple > Fuji\nJuice > Apple", {}, "Apple>Gala Apple>Fuji Juice>Apple"),
        (
            "t.txt",
            "Rods\n  E. coli\n  E. albertii\nCocci\n  S. aureus",
            {},
            "Rods>E. coli Rods>E. albertii Cocci>S. aureus",
        ),
        ("t.txt", "A/x 0\nA/y 1\nB/z 2", {"numbered": False}, "A>x 0 A>y 1 B>z 2"),
        (
            "t.json",
            records("name children", ("Apple", ["Gala"]), ("Juice", ["Apple", "Lime"])),
            {},
            "Apple>Gala Juice>Apple Juice>Lime",
        ),
        ("t.json", {"tree": {"oak": None, "elm": None}, "grass": "rye"}, {}, "tree>oak tree>elm grass>rye"),
        ("t.yaml", "path: a\nnames:\n  0: '2'\n  1: '0'\n  2: '1'", {}, "2 0 1"),
    ],
    ids=brief,
)
def test_is_read_as_written(tmp_path, file, content, options, expected):
    tree = Hierarchy.from_file(write(tmp_path / file, content), **options)
    assert " ".join(map(">".join, paths(tree))) == expected
