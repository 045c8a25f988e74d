"""Each format on small files. Trees are written as their classes' paths: "A/x A/y b"."""

import json
import warnings

import pytest
from tree_files import brief, shown, write

from bilt_mm import Hierarchy
from bilt_mm.errors import HierarchyError
from bilt_mm.hierarchy.readers import read_tree_file


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        return Hierarchy.from_file(write(tmp_path / name, content), **options)

    return read


def make_folders(root, paths):
    for path in paths.split():
        (root / path).mkdir(parents=True)
    return root


AB = "A/x A/y B/z"
DIAMOND = "top a\ntop b\nb c\nc x\na x\nb x\na y\n"
RECORDS = '{"name": "all", "children": [{"name": "A", "children": [{"name": "x"}, "y"]}, {"name": "b"}]}'

READABLE = [
    ("t.csv", "group,class\nA,1\nA,2\nB,10", {}, "A/1 A/2 B/10"),
    ("t.csv", "coarse,fine\nA,x\nB,y", {}, "A/x B/y"),
    ("t.csv", "level1,level2,leaf\nA,B,x\nC,D,y", {}, "A/B/x C/D/y"),
    ("t.csv", "Gruppe,Art\nA,x\nA,y\nB,z", {"header": True}, AB),
    ("t.csv", "A,B,D,E\nA,C,D,F", {}, "A/B/D/E A/C/D/F"),
    ("t.csv", "a\nb,x\nb,y\nc", {}, "a b/x b/y c"),
    ("t.csv", "group1,class1\ngroup2,class2", {}, "group1/class1 group2/class2"),
    ("t.csv", "A,x\nB,y", {"header": False}, "A/x B/y"),
    ("t.csv", "C,,x\nM,,y", {}, "C/(unranked x)/x M/(unranked y)/y"),
    ("t.csv", "\ufeffGroup ; Class\r\n A ; x \r\n;\r\n\r\nA;y\r\nA;x\r\nB;z\r\n", {}, AB),
    ("t.txt", "group\tclass\nA\tx, y\nA\tz, w", {}, "A/x, y A/z, w"),
    ("t.csv", 'sep=;\ngroup;class\n"A" ; "x"\nA;y\nB;z', {}, AB),
    ("t.csv", "My birds,\nExported,2024\n,\ngroup,class\nA,x\nA,y\ngroup,class\nB,z", {}, AB),
    ("t.csv", "# a comment, really\n,group,class\n,A,x\n,A,y\n,B,z", {}, AB),
    ("t.csv", 'group,class,notes\nA,x,"two\nlines"\nA,y,\nB,z,ok', {}, AB),
    ("t.csv", "Title\nn,Art,Gruppe\n1,x,A\n2,y,A\n3,z,B", {"columns": ["gruppe", "Art"]}, AB),
    ("t.csv", "1,x,A\n2,y,A\n3,z,B", {"columns": [-1, 1]}, AB),
    ("t.csv", "group,class\nA,x\n,y\nB,z", {"fill_down": True}, AB),
    ("t.csv", "group,class\nA,x\n,y", {"fill_down": False}, "A/x (unranked y)/y"),
    ("t.csv", "group,class\nA,x\nB,NA", {"missing": ["NA"]}, "A/x B"),
    ("t.csv", "group,class\nA,x\nB,NA", {"missing": []}, "A/x B/NA"),
    ("t.csv", "group,class\nA b,x\nA\xa0b,y", {}, "A b/x A b/y"),
    ("t.csv", "group,class\nApple,x\nJuice,Apple", {}, "Apple/x Juice/Apple"),
    ("t.csv", "group,class\nA,é".encode("cp1252"), {"encoding": "cp1252"}, "A/é"),
    ("t.csv", "group,class\nA,x\nB,x\nC,y", {}, "A/x B/x C/y"),
    ("t.txt", "date\nfig", {}, "date fig"),
    ("t.txt", "leaf0\nA > leaf1", {}, "leaf0 A/leaf1"),
    ("t.txt", "path\nA > x", {}, "A/x"),
    ("t.csv", "class\ncat\ndog", {}, "cat dog"),
    ("t.txt", "T-shirt/top\nAnkle boot\nBag", {}, "T-shirt/top Ankle boot Bag"),
    ("t.txt", "# version 1\nA\nA > x\nA>y\n\nB > z", {}, AB),
    ("t.txt", "A, B > x\nA, B > y, z", {}, "A, B/x A, B/y, z"),
    ("t.txt", "1 - A\n7 - A > x\n3 - A > y\n4 - B > z", {"classes": [3, 7]}, "A/y A/x"),
    ("t.txt", "a\nb/x\nb/y", {}, "a b/x b/y"),
    ("t.txt", "A:x\nA:y\nB:z", {"separator": ":"}, AB),
    ("t.txt", "r B\nr A\nB z\nA y\nA x", {}, AB),
    ("t.txt", "x A\ny A\nz B\nA r\nB r", {}, AB),
    ("t.txt", "r A\nA 10\nA 2\nr r", {}, "A/2 A/10"),
    ("t.txt", "A x\nA y\nB z", {"format": "edges"}, AB),
    ("t.txt", "r A\nA x", {"direction": "parent_child"}, "A/x"),
    ("t.csv", "r,A\nr,B\nA,x\nA,y\nB,z", {}, AB),
    ("t.csv", "child,parent\nx,A\ny,A\nz,B", {}, AB),
    ("t.csv", "id,name,parent_id\n1,r,\n2,A,1\n3,x,2\n4,y,2\n5,b,1", {}, "A/x A/y b"),
    ("t.txt", DIAMOND, {"multiple_parents": "first"}, "b/c/x a/y"),
    ("t.txt", DIAMOND, {"multiple_parents": "shallowest"}, "a/x a/y"),
    ("t.txt", "t a\nt b\nb c\na x\nc x\na y", {"multiple_parents": "deepest"}, "b/c/x a/y"),
    ("t.txt", DIAMOND, {"classes": ["y", "c"]}, "a/y b/c"),
    ("t.txt", DIAMOND, {"classes": ["Why", "c"], "names": {"y": "why"}}, "a/why b/c"),
    ("t.json", '{"A": ["x", {"y": null}], "B": "z"}', {}, AB),
    ("t.json", '{"A": [1.10, 7]}', {}, "A/1.10 A/7"),
    ("t.json", '[["A", "x"], ["A", "y"], ["B", "z"]]', {}, AB),
    ("t.json", RECORDS, {}, "A/x A/y b"),
    (
        "t.json",
        '[{"n": "A", "k": [{"n": "x"}]}, {"n": "b"}]',
        {"name_key": "n", "children_key": "k"},
        "A/x b",
    ),
    ("t.yaml", RECORDS, {}, "A/x A/y b"),
    ("t.yaml", "no: [1.10, 007, null, 2024-01-01]\non:\n", {}, "no/1.10 no/007 no/null no/2024-01-01 on"),
    ("t.yaml", "A: &both [x, y]\nB: *both", {}, "A/x A/y B/x B/y"),
    ("t.csv", "A,x\nA,y\nB,z", {"classes": ["z", "X"]}, "B/z A/x"),
    ("t.csv", "A,x\nA,y\nB,z", {"classes": ["A", "z"]}, "A B/z"),
    ("t.csv", "group,class,notes\nA,x,#REF!\nA,y,\nB,z,", {}, AB),
    ("t.csv", "group,class\nA,x\nB,#N/A", {"missing": ["#N/A"]}, "A/x B"),
    ("t.csv", "My birds\nA,x\nA,y\nB,z", {"header": 1}, AB),
    ("t.csv", "A,x\nA,y\nB,z", {"first_classes": 2}, "A/x A/y"),
]

BOMB = "a0: &a0 [x, y]\n" + "".join(f"a{i}: &a{i} {{l: *a{i - 1}, r: *a{i - 1}}}\n" for i in range(1, 40))
REFUSED = [
    ("t.csv", "Gruppe,Art\nA,x\nA,y", {}, r"line 1: .*header=1.*header=False"),
    ("t.csv", "My birds\n\nA,x\nA,y", {}, "line 1: .*header or data"),
    ("t.csv", "A,x\nA,y", {"header": 0}, "counted from 1"),
    ("t.csv", "A,x,12\nA,y,30\nB,z,7", {}, r"columns=\[0, 1\]"),
    ("t.csv", "group,class\nA,x\nB,Ducks, Geese", {}, "line 3: .*no heading"),
    ("t.csv", "group,class\nA,x", {"columns": ["genus"]}, "no column 'genus'"),
    ("t.csv", "group,class\nA,x\n,y", {}, "line 3: .*fill_down="),
    ("t.csv", "group,class\nA,x\nB,NA", {}, "line 3: .*missing="),
    ("t.csv", "group,class\nA,x\nTotal,1", {}, "line 3: .*total"),
    ("t.csv", 'group,class\nA,"x\nA,y', {}, "line 2: .*quotes"),
    ("t.csv", "group,class\nA,x\n\nSource: a book", {}, "line 4: .*note"),
    ("t.csv", "family,species,habitat\nA,x,sea\nA,y,land", {}, "'habitat' does not name a rank"),
    ("t.csv", "top\ndress", {}, "header or data"),
    ("t.txt", "My birds\n\nA > x\nA > y", {}, "line 1: .*title"),
    ("t.csv", "A;x,1\nA;y,2", {}, "delimiter="),
    ("t.csv", "A,x\nx,u\nB,y\nB,z\nC,w", {}, "format='edges'.*format='table'"),
    ("t.txt", "Larus canus\nLarus fuscus", {}, "format='table'.*format='edges'"),
    ("t.txt", "a b\nb c", {}, "direction="),
    ("t.txt", "r a\nr b\na x y", {"format": "edges"}, "line 3: .*two names"),
    ("t.txt", "r a\nr b\nc d\nd c", {}, "cycle: (c > d > c|d > c > d)"),
    ("t.txt", "a b\nb a", {}, "cycle"),
    ("t.txt", DIAMOND, {}, "line 5: 'x' has several parents.*multiple_parents="),
    ("t.txt", DIAMOND, {"multiple_parents": "best"}, "'first'"),
    ("t.txt", DIAMOND, {"names": {"q": "r"}}, "none of the nodes"),
    ("t.txt", "".join(f"{i} {i + 1}\n" for i in range(99)), {"direction": "parent_child"}, "limit of 64"),
    ("t.txt", " > ".join("a" * 65), {}, "line 1: .*limit is 64"),
    ("t.json", '{"A": ["x"], "A": ["y"]}', {}, "'A' occurs twice"),
    ("t.json", '{"A":\n[x]}', {}, "line 2: .*not valid JSON"),
    ("t.json", '{"A": {"x": 0, "y": 1}}', {}, "index, count or note"),
    ("t.json", '{"x": "A", "y": "A"}', {}, "each class to its group"),
    ("t.json", '{"r": ["A", "b"], "A": ["x"]}', {}, "look like edges"),
    ("t.json", '[{"name": "A", "below": [{"name": "x"}]}]', {}, "children_key="),
    ("t.json", "[" * 100_000, {}, "limit of 64"),
    ("t.yaml", "[" * 100_000, {}, "nesting"),
    ("t.yaml", "{a: " * 70 + "}" * 70, {}, "limit of 64"),
    ("t.yaml", "A: [x]\nA: [y]", {}, "'A' occurs twice"),
    ("t.yaml", BOMB, {}, "Aliases expand"),
    ("t.yaml", "A: &a [*a]", {}, "cycle"),
    ("t.yaml", "A: !!python/name:os.getcwd", {}, "tag"),
    ("t.yaml", "A: [x]\n---\nB: [y]", {}, "several documents"),
    *((name, "", {}, "empty") for name in ("t.csv", "t.json", "t.yaml")),
    ("t.csv", "group,class\n", {}, "empty"),
    ("t.pkl", b"\x80\x04N.", {}, "never loaded"),
    ("t.xlsx", b"PK\x03\x04", {}, "not a readable workbook"),
    ("t.xls", b"\xd0\xcf", {}, "Save it as .xlsx"),
    ("t.csv", "group,class\nA,é".encode("cp1252"), {}, "line 2: .*encoding="),
    ("t.csv", "A,x", {"encoding": "klingon"}, "encoding="),
    ("t.csv", "A,x", {"colums": [0]}, "no option colums=.*columns"),
    ("t.json", "{}", {"header": 1}, "format='json', which has no option header="),
    ("t.json", '{"A": {"x": null}}', {"columns": [0]}, "nested, so it has no option columns="),
    ("t.csv", "A,x", {"format": "toml"}, "must be one of 'table'"),
    ("t.csv", "A,husky\nA,y", {"classes": ["huskey"]}, "huskey.*A/husky"),
    ("t.csv", "A,x\nA,y", {"first_classes": 3}, "from 1 to 2"),
    ("t.csv", "group,class\nA,x\n#REF!,y", {}, "The cell A3 holds the spreadsheet error #REF!"),
    ("t.csv", "group,class,id\nA,x,#VALUE!\nA,y,1", {}, "The cell C2"),
    ("t.csv", "parent,child\nA,x\nA,#N/A", {}, "The cell B3"),
    ("t.txt", "A > x\n#REF!", {}, "The cell A2"),
    ("t.txt", "A\n  x\n  #REF!", {}, "#REF!"),
    ("t.xlsx", {"S": [["group", "class"], ["A", "x"], ["=A2", "y"]]}, {}, "The cell A3 holds a formula"),
    ("t.txt", "A/x", {"separator": 3}, "must be text"),
    ("t.txt", "A/x", {"max_levels": 0}, "must be a number from 1"),
    ("t.csv", "A,x\nA,y", {"level_names": ["one"]}, "2 different names"),
]


@pytest.mark.parametrize(("name", "content", "options", "expected"), READABLE, ids=brief)
def test_reads(read, name, content, options, expected):
    assert shown(read(name, content, **options)) == expected


@pytest.mark.parametrize(("name", "content", "options", "message"), REFUSED, ids=brief)
def test_refuses_naming_the_file(read, name, content, options, message):
    with pytest.raises(HierarchyError, match=f"(?s){message}") as error:
        read(name, content, **options)
    assert name in str(error.value)


def test_a_stored_tree_is_read_as_it_is(read):
    stored = Hierarchy.from_paths([("A", "1.png"), ("a", "2.png")], aliases={("A",): ["7"]})
    tree = read("t.json", json.dumps(stored.to_dict(), indent=1))
    assert (tree, tree.aliases) == (stored, stored.aliases)
    assert shown(read("t.json", stored.to_dict(), classes=["2.png"])) == "a/2.png"
    with pytest.raises(HierarchyError, match="not a whole stored tree"):
        read("t.json", json.dumps(stored.to_dict())[:-9])


def test_missing_file(tmp_path):
    with pytest.raises(HierarchyError, match=r"absent\.csv: There is no such file"):
        Hierarchy.from_file(tmp_path / "absent.csv")


def test_too_many_leaves(read, monkeypatch):
    monkeypatch.setattr("bilt_mm.hierarchy.tree.MAX_LEAVES", 2)
    assert shown(read("t.txt", "A\nA > x\nA > y")) == "A/x A/y"
    with pytest.raises(HierarchyError, match="3 leaves; the limit is 2"):
        read("t.csv", "A,x\nA,y\nB,z")


def test_level_names_come_from_the_header_or_the_option(read):
    assert read("t.csv", "Birds\ngenus,species\nA,x").level_names == ["genus", "species"]
    assert read("t.csv", "A,x\nA,y", level_names=["one", "two"]).level_names == ["one", "two"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "Fruit,fig\nFruit,lime\nfruit.,pear", "'fruit.' and 'Fruit' would be two groups"),
        ("t.yaml", "A: {sea birds: [x], Seabirds: [y]}", "'Seabirds' and 'sea birds' would be two groups"),
        ("t.txt", "all dog\nall cat\ndog pug\ncat manx\ndgo corgi", "line 5: 'dgo' .* misspelt 'dog'"),
        ("t.txt", "dog animal\ncat animl\nfox animal\npug dog", "line 2: 'animl' .* misspelt 'animal'"),
        ("t.csv", "parent,child\nALL,A\nall,B\nA,x", "line 2: 'ALL' .* misspelt 'all'"),
        ("t.csv", "parent,child\nall,Dog\nall,Cat\ndog,Pug", "line 4: 'dog' .* misspelt 'Dog'"),
    ],
)
def test_a_group_that_is_typed_in_two_ways_is_refused(read, name, content, message):
    options = {"format": "edges"} if name == "t.txt" else {}
    with pytest.raises(HierarchyError, match=f"(?s){message}.*check_names=False"):
        read(name, content, **options)
    assert read(name, content, check_names=False, **options).depth > 1


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a\nb,x\nb,y", {"header": False}),
        ("a\nb,x\nb,y\nc", {}),
        ("a\na,x\na,y", {}),
        ("group,class\nC,x\nC++,y\n1.1,z\n11,w", {}),
        ("parent,child\nn0101,x\nn0102,y", {}),
        ("parent,child\nall,canidae\nall,caninae\ncanidae,x\ncaninae,y", {}),
    ],
)
def test_what_only_resembles_a_slip_is_read_in_silence(read, content, options):
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        read("t.csv", content, **options)
    assert not raised


def test_alias_columns_reach_inner_nodes_and_repeated_rows(read):
    table = "u1;;;blank\nu2;aves;;bird\nu3;aves;larus;gull\nu4;aves;larus;\n"
    options = {"columns": [1, 2], "alias_columns": [0, 3]}
    with pytest.warns(UserWarning, match="Left out 1 row without a rank: blank"):
        tree = read("t.txt", table, **options)
    assert tree.aliases == {0: ("u3", "gull", "u4"), 1: ("u2", "bird")}
    kept = read("t.txt", table, keep_rankless=True, **options)
    assert (shown(kept), kept.node("u1")) == ("blank aves/larus", 0)


@pytest.mark.parametrize(
    "names", ["n1 crane, big\nn2 crane, big\nA all", 'id,name\nn1,"crane, big"\nn2,"crane, big"\nA,all']
)
def test_siblings_of_one_name_stay_apart(read, tmp_path, names):
    (tmp_path / "names.txt").write_text(names)
    tree = read("t.txt", "r A\nr b\nA n1\nA n2", names=tmp_path / "names.txt")
    assert shown(tree) == "b all/crane, big (n1) all/crane, big (n2)"
    assert [tree.node("n2"), tree.leaves_under("A")] == [2, [1, 2]]


def test_classes_from_a_file_or_a_folder(read, tmp_path):
    edges = "r A\nr n3\nA n1\nA n2"
    (tmp_path / "used.txt").write_text("n3 third one\n\nn1 first\n")
    assert shown(read("t.txt", edges, classes=tmp_path / "used.txt")) == "n3 A/n1"
    assert shown(read("t.txt", edges, classes=make_folders(tmp_path / "in", "n3 n2 .git"))) == "A/n2 n3"


def test_records_with_ids_are_one_node_wherever_they_occur(read):
    shared = {"LabelName": "x", "Part": [{"LabelName": "wheel"}]}
    groups = [{"LabelName": name, "Subcategory": [shared, {"LabelName": name + "1"}]} for name in "AB"]
    text = json.dumps({"LabelName": "r", "Subcategory": groups})
    with pytest.raises(HierarchyError, match="'x' has several parents"):
        read("t.json", text)
    assert shown(read("t.json", text, multiple_parents="first")) == "A/x A/A1 B/B1"


def test_records_numbered_within_each_list(read):
    text = "- {id: 1, name: A, children: [{id: 1, name: x}, {id: 2, name: y}]}\n- {id: 2, name: b}"
    assert shown(read("t.yaml", text)) == "A/x A/y b"


def test_folders(tmp_path):
    make_folders(tmp_path, "A/10 A/2/.ipynb_checkpoints b __MACOSX/A")
    assert shown(Hierarchy.from_file(tmp_path)) == "A/2 A/10 b"
    (tmp_path / "b" / "back").symlink_to(tmp_path)
    with pytest.raises(HierarchyError, match="loop"):
        Hierarchy.from_file(tmp_path)


def test_folders_without_pictures_are_no_classes(tmp_path):
    make_folders(tmp_path, "cat/labels dog/pug dog/corgi/old empty")
    for file in "cat/1.JPG", "cat/labels/1.txt", "dog/pug/1.png", "empty/.1.jpg":
        (tmp_path / file).touch()
    read = read_tree_file(tmp_path)
    assert shown(read.tree) == "cat dog/pug"
    assert "left out: 3 folders without pictures: cat/labels, dog/corgi, empty" in read.describe()
    # As `init` has written it, for a model that has an output for each.
    assert shown(Hierarchy.from_file(tmp_path, classes=tmp_path)) == "cat/labels dog/corgi/old dog/pug empty"
    assert shown(Hierarchy.from_file(tmp_path, classes=["empty", "cat"])) == "empty cat"


def test_a_skeleton_of_folders_may_hold_other_files(tmp_path):
    make_folders(tmp_path, "A/x A/y b")
    for file in "diagram.png", "A/x/README.txt":
        (tmp_path / file).touch()
    (tmp_path / "b" / "self").symlink_to("self")
    assert shown(Hierarchy.from_file(tmp_path)) == "A/x A/y b"


def test_split_folders_are_not_classes(tmp_path):
    with pytest.raises(HierarchyError, match="look like splits"):
        Hierarchy.from_file(make_folders(tmp_path, "train/a val/a"))


def test_inaturalist_categories(read):
    ranks = {"kingdom": "K", "phylum": "P", "class": "C", "order": "O", "family": "F", "genus": "G"}
    categories = [{"id": 10, "name": "G b", **ranks}, {"id": 2, "name": "G a", **ranks}]
    for document in (categories, {"images": [], "categories": categories}):
        tree = read("t.json", json.dumps(document))
        assert shown(tree) == "K/P/C/O/F/G/G a K/P/C/O/F/G/G b"
        assert (tree.node("10"), tree.level_names[-1]) == (1, "species")


def test_inaturalist_folder_names(read, tmp_path):
    names = "00001_K_P_C_O_F_G_b\n00000_K_P_C_O_F_G_a"
    for tree in (read("t.txt", names), Hierarchy.from_file(make_folders(tmp_path / "val", names))):
        assert shown(tree) == "K/P/C/O/F/G/G a K/P/C/O/F/G/G b"
        assert tree.node("00001_K_P_C_O_F_G_b") == 1


def test_aircraft(tmp_path):
    data = make_folders(tmp_path, "data") / "data"
    for rank, labels in {"variant": ("v 1", "v2"), "family": "FG", "manufacturer": "MM"}.items():
        (data / f"images_{rank}_train.txt").write_text("01 {}\n02 {}\n".format(*labels))
    (data / "variants.txt").write_text("v2\nv 1\n")
    assert shown(Hierarchy.from_file(tmp_path)) == "M/G/v2 M/F/v 1"
    assert Hierarchy.from_file(data, format="fgvc_aircraft").level_names == [
        "manufacturer",
        "family",
        "variant",
    ]
    (data / "images_family_train.txt").unlink()
    with pytest.raises(HierarchyError, match="images_family_"):
        Hierarchy.from_file(tmp_path)
