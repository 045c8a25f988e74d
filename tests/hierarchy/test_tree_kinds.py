"""The kinds of file that people have, each read without options, or refused with the cause."""

import json
import sys
import warnings

import openpyxl
import pytest
from openpyxl.styles import Alignment
from tree_files import brief, in_python, offers, paths, records, shown, write

from bilt_mm import Hierarchy
from bilt_mm.cli import main
from bilt_mm.errors import HierarchyError
from bilt_mm.hierarchy.readers import read_tree_file

AB = "A/x A/y B/z"
BY_INDEX = "A/y B/z A/x"
DEEP = "A/P/w A/P/x A/Q/y B/R/z"


TABLES = [
    ("id,group,class\n2,A,x\n0,A,y\n1,B,z", BY_INDEX),
    ("id,group,class\n2.0,A,x\n0.0,A,y\n1.0,B,z", BY_INDEX),
    ("name,path\nx,A/x\ny,A/y\nZed,B/z", AB),
    ("3,A,x\n1,A,y\n2,B,z", BY_INDEX),
    ("group,name,label\nA,x,2\nA,y,0\nB,z,1", BY_INDEX),
    ("id,group,class\n920,A,x\n35,A,y\n41,B,z", AB),
    (",group,class\n2,A,x\n0,A,y\n1,B,z", AB),
    ("fine_label,fine_name,coarse_label,coarse_name\n2,x,0,A\n0,y,0,A\n1,z,1,B", BY_INDEX),
    (
        "Name (str),ID (int),Coarse Name (str),Coarse ID (int),Image Path\nx,0,A,0,x.jpg\ny,1,A,0,y.jpg\nz,2,B,1,z.jpg",
        AB,
    ),
    ("species,genus\nx,A\ny,B", "A/x B/y"),
    ("kind,group,name\nP,A,w\nP,A,x\nQ,A,y\nR,B,z", DEEP),
    ("label,family,genus\nw,A,P\nx,A,P\ny,A,Q\nz,B,R", DEEP),
    ("name,class,order\nw,A,P\nx,A,P\ny,B,R", "A/P/w A/P/x B/R/y"),
    ("taxonID,scientificName,genus,taxonRank\nt7,A,A,genus\nt8,x,A,species\nt9,y,A,species\nt4,z,B,species", AB),
    ("genus,scientificName,taxonRank\nA,x,species\nA,y,species\nB,z,species", AB),
    ("id,name,path\n2,x,A/x\n0,y,A/y\n1,z,B/z", BY_INDEX),
    ("label,lineage\nx,A|x\ny,A|y\nz,B|z", AB),
    ("name,path\nx,A/P\ny,A/Q\nz,B/R", "A/P/x A/Q/y B/R/z"),
    ("name,category\nw,A > P\nx,A > P\ny,A > Q\nz,B > R", DEEP),
    ("file,group,class,split\n1.jpg,A,x,train\n2.jpg,A,x,val\n3.jpg,A,y,val\n4.jpg,B,z,val", AB),
    ("type,name\ntype,x\ntype,y\nB,z", "type/x type/y B/z"),
    ("group,variety\nA,x\nA,y\nB,x\nB,y\nC,x\nC,y\nD,x\nD,y", "A/x A/y B/x B/y C/x C/y D/x D/y"),
    ("A,x,IMG_0001\nA,x,IMG_0002\nA,y,IMG_0003\nB,z,IMG_0004", AB),
    ("file,label_id,label,group\n1.jpg,2,x,A\n2.jpg,0,y,A\n3.jpg,1,z,B\n4.jpg,2,x,A", BY_INDEX),
    ("trap,when,file,group,class\nT,9:00:01,1.jpg,A,x\nT,9:00:05,2.jpg,A,x\nT,9:10:00,3.jpg,B,z", "A/x B/z"),
    ("group,class,hue,checked\nA,x,#ff0000,2024-01-02\nA,y,#00ff00,2024-01-03\nB,z,#0000ff,2024-01-02", AB),
    ("fine,coarse\nok,A\nx,A\nok,B\ny,B", "A/ok A/x B/ok B/y"),
    ("level2,level1\nok,A\nx,A\nok,B\ny,B", "A/ok A/x B/ok B/y"),
    ("class,variety\nA,x\nA,y\nB,x\nB,y\nC,x", "A/x A/y B/x B/y C/x"),
    ("taxonID,parentNameUsageID,scientificName\n1,,r\n2,1,A\n3,2,x\n4,2,y\n5,1,B\n6,5,z", AB),
    ("col:ID,col:parentID,col:slug,col:name\nk1,,a,A\nk2,k1,b,x\nk3,k1,c,y\nk4,,d,B\nk5,k4,e,z", AB),
    ("Level,Name\n1,A\n2,x\n2,y\n1,B\n2,z", AB),
    ("Level,Name\n1.0,A\n2.0,x\n2.0,y\n1.0,B\n2.0,z", AB),
    ("Code,Name\n1.0,A\n1.1,x\n1.2,y\n2.0,B\n2.1,z", AB),
    ("Code,Name\n1,A\n1.1,x\n1.2,y\n2,B\n2.1,z", AB),
    ("Name,Level\nA,1\nx,2\ny,2\nB,1\nz,2", AB),
    ("family,common_name\nA,x\nA,y\nB,z", AB),
    ("L1,L2,seen,kept\nA,x,12,5\nA,y,30,6\nB,z,7,9", AB),
    ("software,family,species,unit\nscan,A,x,mm\nscan,A,y,mm\nscan,B,z,mm", AB),
    ("order,family,species\n1,A,x\n2,A,y\n3,B,z", AB),
    ("id,family,species,common_name\n2,A,x,ex\n0,,,Blank\n1,A,y,wy\n3,,,Vehicle", "Blank A/y A/x Vehicle"),
    ("label,family,genus\nw,A,P\nx,A,P\nBlank,,", "A/P/w A/P/x Blank"),
    ("level_1,level_2\nfamily,x\nfamily,y\nB,z", "family/x family/y B/z"),
    ("category_path\nA/x\nA/y\nB/z", AB),
    ("A,,\n  x,,\n  y,,\nB,,\n  z,,", AB),
    ("| group | class |\n|---|:--|\n| A | x |\n| A | y |\n| B | z |", AB),
]
LINES = [
    ("A/x 2\nA/y 0\nB/z 1", BY_INDEX),
    ("A > x\t3\nA > y\t1\nB > z\t2", BY_INDEX),
    ("2: A:x\n0: A:y\n1: B:z", BY_INDEX),
    ("2 A|x\n0 A|y\n1 B|z", BY_INDEX),
    ("2=A/x\n0=A/y\n1=B/z", BY_INDEX),
    ("[2] A/x\n[0] A/y\n[1] B/z", BY_INDEX),
    (".\n./A\n./A/x\n./A/y\n./B\n./B/z", AB),
    ("•\tA\n\to\tx\n\to\ty\n•\tB\n\to\tz", AB),
    ("A :\n• x\n• y\n\nB :\n• z", AB),
    ("1. A\n   a. x\n   b. y\n2. B\n   a. z", AB),
    ("2 - A > x\n0 - A > y\n1 - B > z", AB),
    ("A > 1\nA > 0\nB > 2", "A/1 A/0 B/2"),
    ("A/size 1\nA/size 2\nB/jet 737", "A/size 1 A/size 2 B/jet 737"),
    ("1 owl\n0 red fox\n2 jay", "red fox owl jay"),
    ("n0000011 owl, barn owl\nn0000007 fox", "owl, barn owl fox"),
    ("{0: 'owl',\n 1: 'fox'}", "owl fox"),
    ("A\n x\n y\nB\n z", AB),
    ("owl\n fox\njay\neel\ncod", "owl fox jay eel cod"),
    ("A\n\tP\n\t\tw\n\t\tx\n\tQ\n\t\ty\nB\n\tR\n\t\tz", DEEP),
    ("A\n  x, w\n  -5 y\nb", "A/x, w A/-5 y b"),
    ("all\n  A\n    x\n    y\n  B\n    z", AB),
    ("A\n* x\n* y\nB\n* z", AB),
    ("A\n-x\n-y\nB\n-z", AB),
    ("A\n--> x\n--> y\nB\n--> z", AB),
    ("A:\n  - x\n  - y\nB:\n  - z", AB),
    ("1 A\n1.1 x\n1.2 y\n2 B\n2.1 z", AB),
    ("9. A\n   - x\n   - y\n10. B\n   - z", AB),
    (".\n|-- A\n|   |-- x\n|   `-- y\n`-- B\n    `-- z\n\n5 directories, 0 files ", AB),
    ("Folder PATH listing\nC:.\n├───A\n│   ├───x\n│   └───y\n└───B\n    └───z", AB),
    ("# Birds\nowl\njay\n# Fish\ncod", "owl jay cod"),
    ("((x:0.1,'y'[note]:2)A:1,(z)B)all;", AB),
    ("((w,x)90,('y, ''s',z)90);", "(w to x)/w (w to x)/x (y, 's to z)/y, 's (y, 's to z)/z"),
    ('{"group": "A", "name": "x"}\n{"group": "A", "name": "y"}\n{"group": "B", "name": "z"}', AB),
]
DOCUMENTS = [
    (records("genus name family", "PwA", "PxA", "QyA", "RzB"), DEEP),
    (records("category subcategory item", "APw", "APx", "AQy", "BRz"), DEEP),
    (records("id name synonyms", (1, "x", ["ex"]), (0, "y", ["wy"])), "y x"),
    (records("id path", (2, ["A", "x"]), (0, ["A", "y"]), (1, ["B", "z"])), BY_INDEX),
    ({"x": {"group": "A", "id": 2}, "y": {"group": "A", "id": 0}, "z": {"group": "B", "id": 1}}, BY_INDEX),
    ({"3": "A > x", "1": "A > y", "2": "B > z"}, BY_INDEX),
    ({"2": ["A", "x"], "0": ["A", "y"], "1": ["B", "z"]}, BY_INDEX),
    ({"A/x": 2, "A/y": 0, "B/z": 1}, BY_INDEX),
    ({"0": ["n0005", "crane"], "1": ["n0007", "owl"], "2": ["n0009", "crane"]}, "crane (0) owl crane (2)"),
    ([["A", "x", 2], ["A", "y", 0], ["B", "z", 1]], BY_INDEX),
    ([["group", "class"], ["A", "x"], ["A", "y"], ["B", "z"]], AB),
    ([["L0-1", "L1-1"], ["L0-2", "L1-2"]], "L0-1/L1-1 L0-2/L1-2"),
    ({"architectures": ["ViT"], "id2label": {"1": "fox", "0": "owl"}}, "owl fox"),
    ({"version": 2, "taxonomy": {"A": ["x", "y"], "B": ["z"]}}, AB),
    (records("name taxonomy", ("x", {"genus": "A"}), ("y", {"genus": "A"}), ("z", {"genus": "B"})), AB),
    ({"items": [{"name": "x"}], "tools": [{"name": "y"}]}, "items/x tools/y"),
    (
        {"images": [], "categories": records("id name supercategory", (90, "x", "A"), (2, "y", "A"), (7, "z", "B"))},
        BY_INDEX,
    ),
    ({"categories": records("id name supercategory", (0, "A", "none"), (1, "x", "A"))}, "A/x"),
    ({"categories": records("id name family count", (0, "empty", None, 9), (1, "x", "A", 4))}, "empty A/x"),
    (records("id name parent_id", (1, "A", 0), (2, "x", 1), (3, "y", 1), (4, "B", 0), (5, "z", 4)), AB),
    (records("key title narrower", ("k1", "A", ["k2"]), ("k2", "x", []), ("k3", "b", [])), "A/x b"),
    ([{"text": "A", "nodes": [{"text": "x"}, {"text": "y"}]}, {"text": "B", "nodes": [{"text": "z"}]}], AB),
    (records("group classes", ("A", ["x", "y"]), ("B", ["z"])), AB),
    (records("family genera", ("A", records("genus species", ("P", ["w"]))), ("B", [])), "A/P/w B"),
]
OTHERS = [
    ("t.yaml", "train: a\nval: b\nnc: 2\nnames: [owl, fox]\nkpt_shape: [1, 2]", "owl fox"),
    ("t.yaml", "path: a\nnames:\n  1: fox\n  0: owl", "owl fox"),
    ("t.md", "# Title\n\n## A\n\n- x\n- *y*\n\n## B\n- z", AB),
    ("t.md", "# A\n## x\n## y\n# B\n## z", AB),
    (
        "t.xml",
        '<View><Image name="i"/><Choices toName="i"><Choice value="x"/><Choice value="y"/></Choices></View>',
        "x y",
    ),
    ("t.xml", '<t><hall name="A"><loaf name="x"/><loaf name="y"/></hall><hall name="b"/></t>', "A/x A/y b"),
    ("t.xlsx", {"S": [["Title"], [], ["id", "group", "class"], [2, "A", "x"], [0, "A", "y"], [1, "B", "z"]]}, BY_INDEX),
    ("t.xlsx", {"S": [["parent", "child"], ["A", "x"], ["A", "y"], ["B", "z"]]}, AB),
    ("t.xlsx", {"S": [["A"], [None, "x"], [None, "y"], ["B"], [None, "z"]]}, AB),
    ("t.xlsx", {"S": [["A > x"], ["A > y"], ["B > z"]]}, AB),
]
READABLE = [
    *(("t.csv", *case) for case in TABLES),
    *(("t.txt", *case) for case in LINES),
    *(("t.json", *case) for case in DOCUMENTS),
    *OTHERS,
]
REFUSED = [
    ("t.txt", "A/x/1.jpg 0\nA/x/2.jpg 0\nB/z/3.jpg 1", "picture files"),
    ("t.csv", "file,label\n1.png,x\n2.png,x\n3.png,y", "picture files"),
    ("t.json", {"1.jpg": "x", "2.jpg": "y"}, "picture files"),
    ("t.txt", '<a href="x"> > y\n<a href="z"> > w', "markup"),
    ("t.json", {"x": "A/P", "y": "A/Q", "z": "B/R"}, "lists or paths"),
    ("t.json", {"A": {"children": ["x"]}, "B": {"children": ["y"]}}, "keys of records"),
    ("t.json", {"x": ["n0001"], "y": ["n0002"], "z": ["n0003"]}, "ids, one for each group"),
    ("t.csv", "A: x, y\nB: z, w", "a group with its members"),
    ("t.txt", "A\n    x\n  y\nB\n    z", "line 3: 'y' is indented like none"),
    ("t.txt", "A\n\tx\nB\n    z", "line 4: .*tabs and some with spaces"),
    ("t.md", "What we sell.\n- A\n  - x\n- B\n  - z", "line 1: .*no item"),
    ("t.txt", "".join(f"{'  ' * depth}a\n" for depth in range(70)), "limit of 64"),
    ("t.json", records("id name child_ids", (1, "A", [2, 9]), (2, "x", [])), "refers to '9'"),
    ("t.yaml", "names:\n  0: owl\n  1:", "Class 1 has no name"),
    ("t.nwk", "(" * 100_000, "limit of 64"),
    ("t.nwk", "((x,red fox)A);", "not valid Newick"),
    ("t.nwk", "(x,y);(z,w);", "2 trees"),
    ("t.nwk", "(x,,y);", "no name"),
    ("t.xml", '<!DOCTYPE t [<!ENTITY a "b">]><t/>', "entities"),
    ("t.xml", '<t><n name="A"></t>', "not valid XML"),
    ("t.xml", '<n name="a">' * 5000 + "</n>" * 5000, "limit of 64"),
    ("t.xml", "<t><row><group>A</group><class>x</class></row></t>", "named by an attribute"),
    ("t.xml", '<t><hall name="A"><item>x</item><loaf name="y"/></hall></t>', "hold nothing else"),
    ("t.txt", "data\n  train\n    cat\n    dog\n  val\n    cat\n    dog", "splits of a data set"),
    ("t.txt", "item {\n  id: 1\n  name: 'cat'\n}\nitem {\n  id: 2\n  name: 'dog'\n}", "markup"),
    ("t.txt", "graph TD\n  all --> A\n  all --> B\n  A --> x\n  A --> y", "markup"),
    ("t.txt", "A\n  x (12 images)\n  y (7 images)\nB\n  z (9 images)", "markup"),
    ("t.txt", "A\n\tx\n\t\t{ex}\n\ty\n\t\tw\n\t\tv\nB\n\tz", "'{ex}' would be a class"),
    ("t.txt", " id | name | parent_id\n----+------+----\n 1 | A |\n 2 | x | 1\n 3 | y | 1", "would be a class"),
    ("t.txt", "2 0.41 0.50 0.43 0.35\n0 0.34 0.13 0.21 0.55\n2 0.44 0.28 0.28 0.10", "would be a class"),
    ("t.txt", "9M\t./low/fog\n8M\t./low/mist\n17M\t./low\n3M\t./high/veil\n4M\t./high\n21M\t.", "are paths"),
    (
        "t.csv",
        "date,amount,balance\n2024-03-10,5.00,90.00\n2024-03-11,5.00,95.00\n2024-03-12,5.00,100.00",
        "header or data",
    ),
    ("t.txt", "x/IMG_0001\nx/IMG_0002\ny/IMG_0003", "picture files"),
    ("t.txt", "10:11:55 epoch 1/2 done\n10:12:42 epoch 2/2 done", "dates, links or measurements"),
    ("t.csv", "epoch,loss,top1\n1,2.0973,0.43\n2,1.0992,0.68\n3,0.7546,0.76", "header or data"),
    ("t.txt", "a/1.dcm 0\na/2.dcm 0\nb/3.dcm 1", "picture files"),
    ("t.csv", "code,label\n1,A\n11,P\n111,x\n112,y\n2,B\n21,z", "ids nest"),
    ("t.csv", 'group,classes\nA,"x, y"\nB,"z, w"', "lists or paths"),
    ("t.xlsx", {}, "empty"),
]


@pytest.mark.parametrize(("name", "content", "expected"), READABLE, ids=brief)
def test_is_read_without_options(tmp_path, name, content, expected):
    assert shown(Hierarchy.from_file(write(tmp_path / name, content))) == expected


@pytest.mark.parametrize(("name", "content", "cause"), REFUSED, ids=brief)
def test_is_refused_with_the_cause(tmp_path, name, content, cause):
    with pytest.raises(HierarchyError, match=cause):
        Hierarchy.from_file(write(tmp_path / name, content))


def test_the_check_can_be_overruled(tmp_path):
    file = write(tmp_path / "t.txt", "icons > a.png\nicons > b.png")
    assert shown(Hierarchy.from_file(file, check_names=False)) == "icons/a.png icons/b.png"


def test_the_shared_cases(shared_data):
    for case in json.loads((shared_data / "cases/trees.json").read_text()):
        file = shared_data / "cases/trees" / case["file"]
        if case["paths"] is None:
            with pytest.raises(HierarchyError, match="picture"):
                Hierarchy.from_file(file)
            continue
        options = {}
        if "__" in file.read_text():
            assert not case["must_read"]
            options = in_python(offers(file)[0])
        arrange = list if case["ordered"] else sorted
        assert arrange(paths(Hierarchy.from_file(file, **options))) == arrange(map(tuple, case["paths"])), file


@pytest.mark.parametrize(
    ("name", "content", "options", "aliases"),
    [
        ("t.csv", "id,group,class\n2,A,x\n0,A,y\n1,B,z", {}, ("2",)),
        ("t.csv", "group_id,group,class_id,class,english\n0,A,2,x,ex\n0,A,0,y,wy\n1,B,1,z,zed", {}, ("2", "ex")),
        ("t.csv", "id,class_id,group,class\n1,2,A,x\n2,0,A,y\n3,1,B,z", {}, ("2",)),
        ("t.csv", "id,group,class\n2.0,A,x\n0.0,A,y\n1.0,B,z", {}, ("2",)),
        ("t.csv", "Unnamed: 0,group,class\n1,A,x\n2,A,y\n3,B,z", {}, None),
        ("t.csv", "id,group,class\n2,A,x\n0,A,y\n1,B,z", {"columns": [1, 2]}, None),
        ("t.txt", "A__x\nA__y\nB__z", {"separator": "__"}, ("A__x",)),
        ("t.json", {"categories": records("id name", (7, "x"), (3, "y"))}, {}, ("7",)),
        ("t.json", {"0": "A__x", "1": "A__y", "2": "B__z"}, {}, ("0", "A__x")),
    ],
    ids=brief,
)
def test_ids_and_joined_names_are_aliases(tmp_path, name, content, options, aliases):
    tree = Hierarchy.from_file(write(tmp_path / name, content), **options)
    assert tree.aliases.get(tree.node("x")) == aliases


def test_chosen_columns_keep_the_order_of_the_rows(tmp_path):
    file = write(tmp_path / "t.csv", "id,Big Group,class\n2,A,x\n0,A,y\n1,B,z")
    assert shown(Hierarchy.from_file(file, columns=["BigGroup", "class"])) == AB
    file = write(tmp_path / "t.csv", "id,group,class\n2,A,x\n0,A,y\n1,B,z")
    assert shown(Hierarchy.from_file(file, alias_columns=["id"])) == AB


def warnings_of(file, **options):
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        Hierarchy.from_file(file, **options)
    return [str(warning.message) for warning in raised]


def test_groups_with_two_parents_get_one_warning_at_every_reading(tmp_path):
    file = write(tmp_path / "t.csv", "order,family,species\nA,P,w\nAa,P,x\nA,Q,y\nB,Q,z")
    for _ in range(2):
        (message,) = warnings_of(file)
        assert all(part in message for part in ('"A > P"', '"Aa > P"', "1 more"))
    assert not warnings_of(file, check_names=False)
    assert not warnings_of(write(tmp_path / "t.csv", "order,family,species\nA,A,other\nA,Q,other\nB,,other"))


@pytest.mark.parametrize(
    "content",
    [
        "id,label\n1,u\n2,v\n11,w\n13,x\n27,y\n28,z",
        "group,class\nA,BL-1001\nA,BL-1002\nB,BL-1003",
        "n0208/n02085620\nn0208/n02085782\nn0212/n02123045",
        "bread.rye\nbread.wheat\ncake.plum",
    ],
    ids=brief,
)
def test_names_that_resemble_ids_or_paths_are_read_in_silence(tmp_path, content):
    assert not warnings_of(write(tmp_path / "t.csv", content))


def test_a_tree_that_gains_names_for_its_ids_is_still_the_checkpoints(tmp_path):
    rows = "id,parent,wort\n1,,A\n2,1,x\n3,1,y\n4,,b"
    named = Hierarchy.from_file(write(tmp_path / "t.csv", rows))
    by_id = Hierarchy.from_paths([("1", "2"), ("1", "3"), ("4",)])
    assert shown(named) == "A/x A/y b"
    assert by_id.difference(named) == named.difference(by_id) == ""
    assert "class 0" in named.difference(Hierarchy.from_paths([("1", "3"), ("1", "2"), ("4",)]))


def test_a_command_prints_a_warning_without_our_source(tmp_path, capsys):
    file = write(tmp_path / "t.txt", "A > P > x\nB > P > y")
    assert main(["tree", str(file)]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f'Warning: {file}: "A > P" and "B > P"')


def test_the_reading_is_described(tmp_path, capsys):
    file = write(tmp_path / "t.csv", "Title\nid,species,genus,notes\n1,x,A,\n0,y,A,rare\n2,z,B,\n3,w,B,")
    description = read_tree_file(file).describe()
    assert description.splitlines() == [
        f"{file} was read with format='table'",
        "  header: line 2",
        "  ranks: genus, species",
        "  aliases: id",
        "  ignored: notes",
        "  class order: id",
        "  class 0: A > y",
        "  class 1: A > x",
        "  class 2: B > z",
    ]
    assert main(["tree", str(file)]) == 0
    assert description in capsys.readouterr().out


def test_a_workbooks_indents_are_an_outline(tmp_path):
    book = openpyxl.Workbook()
    for row, name in enumerate("AxyBz", start=1):
        book.active.cell(row, 1, name).alignment = Alignment(indent=int(name.islower()))
    book.save(tmp_path / "t.xlsx")
    assert shown(Hierarchy.from_file(tmp_path / "t.xlsx")) == AB


def test_a_missing_package_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "newick", None)
    with pytest.raises(HierarchyError, match="pip install newick"):
        Hierarchy.from_file(write(tmp_path / "t.nwk", "(x,y);"))
