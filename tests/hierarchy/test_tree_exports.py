"""Made-up classes in the shapes in which well-known tools and data sets list theirs."""

import pytest
from tree_files import offers, paths, shown, write

from bilt_mm.hierarchy import Hierarchy, match_classes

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


def test_places_initials_are_not_taken_for_groups(tmp_path):
    file = write(tmp_path / "t.txt", "/a/abbey 0\n/a/alley 1\n/b/bar 2\n/c/church/indoor 3\n/c/church/outdoor 4")
    assert ("separator=False", "5", "/a/abbey") in [offer.groups() for offer in offers(file)]


@pytest.mark.parametrize(
    ("name", "binomial"),
    [
        ("Amanita muscaria (L.) Lam.", "Amanita muscaria"),
        ("Amanita rubescens Pers.", "Amanita rubescens"),
        ("Amanita nivalis de Vries, 1900", "Amanita nivalis"),
        ("Amanita (Lepidella) solitaria (Bull., 1780)", "Amanita solitaria"),
        ("Amanita muscaria var. alba Peck", "Amanita muscaria var. alba"),
        ("muscaria", "Amanita muscaria"),
        ("Amanita muscaria", None),
        ("Amanita muscaria var. alba", None),
        ("Amanita sp.", None),
        ("Amanita sp. 2", None),
        ("Amanita cf. muscaria", None),
        ("Fly agaric (Young)", None),
    ],
)
def test_a_species_is_also_known_by_its_bare_binomial(tmp_path, name, binomial):
    tree = Hierarchy.from_file(write(tmp_path / "t.tsv", f"genus\tspecies\nAmanita\t{name}"))
    assert (tree.classes, tree.aliases.get(0, [None])[0]) == ([name], binomial)


def test_rows_of_other_ranks_are_no_sisters_of_the_species(tmp_path):
    rows = ["Lynx Kerr,genus", "Lynx lynx (L.),species", "Lynx lynx dinniki Satunin,subspecies", "Lynx rufus,species"]
    file = write(tmp_path / "t.csv", "\n".join(["genus,scientificName,taxonRank", *(f"Lynx,{row}" for row in rows)]))
    tree = Hierarchy.from_file(file)
    assert tree.classes == ["Lynx lynx (L.)", "Lynx rufus"]
    assert tree.node("Lynx lynx") == tree.node("Lynx lynx dinniki") == 0
    assert Hierarchy.from_file(file, columns=["genus", "scientificName"]).num_classes == 4


@pytest.fixture
def export(shared_data):
    return lambda name: Hierarchy.from_file(shared_data / "cases/exports" / name)


def test_a_bird_taxonomy_has_the_species_for_classes(export):
    tree = export("bird_taxonomy.csv")
    assert tree.level_sizes == [3, 4, 8]
    assert tree.names[tree.node("Green-winged Teal")] == tree.names[tree.node("Anas crecca crecca")] == "Anas crecca"
    assert tree.names[tree.node("duck sp.")] == "Anatidae (Ducks, Geese)"
    assert tree.names[tree.node("Downy/Hairy Woodpecker")] == "Picidae (Woodpeckers)"


def test_no_id_is_a_rank_and_a_row_without_ranks_is_a_class(export):
    tree = export("taxonomy_with_uuids.csv")
    assert (tree.level_names, tree.num_classes) == (["class", "order", "family", "genus", "species"], 9)
    assert tree.path(tree.node("1a2b8f1f-f1fd-42a2-9755-d4c13a902931")) == ("Vehicle",)
    assert tree.node("Starling") == tree.node("Sturnus vulgaris") != tree.node("Sciurus vulgaris")
    assert tree.names[tree.node("Dog family")] == "Canidae"


def test_further_columns_of_species_are_aliases(export):
    tree = export("three_species_columns.csv")
    assert tree.level_sizes == [1, 2, 4, 6]
    assert tree.node("Noctua adsequa") == tree.node("Noctua comes") == 1
    assert tree.node("Hyloicus pinastri") == tree.node("Sphinx pinastri") == 4


def test_a_folder_matches_a_name_with_authors(export):
    assert match_classes(export("names_with_authors.csv"), ["Amanita muscaria", "russula_emetica"]) == [2, 0]


def test_tables_of_pictures_give_their_trees(export):
    assert export("camera_trap_labels.csv").classes == ["vulpes", "elaphus", "vulgaris", "vulgaris", "Blank", "Vehicle"]
    assert export("plankton_labels.tsv").level_sizes == [2, 3, 4]


SYNONYMS = {
    "darwin_core.csv": "taxonID,acceptedNameUsageID,scientificName,taxonRank,taxonomicStatus,family,genus\n"
    "t2,t1,Parus caeruleus L.,species,homotypic synonym,Paridae,Parus\n"
    "t1,,Cyanistes caeruleus,species,accepted,Paridae,Cyanistes\nt3,,Parus major,species,accepted,Paridae,Parus\n"
    "t4,t1,Parus major auct.,species,misapplied,Paridae,Parus\nt5,,Parus ater,species,synonym,Paridae,Parus",
    "parents.csv": "taxonID,parentNameUsageID,acceptedNameUsageID,scientificName,taxonomicStatus\n"
    "1,,,Paridae,accepted\n2,1,,Cyanistes,accepted\n3,2,,Cyanistes caeruleus,accepted\n4,1,,Parus,accepted\n"
    "5,4,,Parus major,accepted\n6,,3,Parus caeruleus,synonym",
    "worms.csv": "AphiaID,ScientificName,Status,ScientificName_accepted,Order,Family,Genus\n"
    "10,Cyanistes caeruleus,accepted,Cyanistes caeruleus,P,Paridae,Cyanistes\n"
    "20,Parus caeruleus,unaccepted,Cyanistes caeruleus,P,Paridae,Parus\n30,Parus major,accepted,,P,Paridae,Parus",
    "gbif_without_the_accepted_row.csv": "taxonKey,scientificName,acceptedTaxonKey,acceptedScientificName,taxonRank,"
    "taxonomicStatus,family,genus,species\n"
    "22,Parus caeruleus L.,11,Cyanistes caeruleus (L.),SPECIES,SYNONYM,Paridae,Cyanistes,Cyanistes caeruleus\n"
    "33,Parus major L.,33,Parus major L.,SPECIES,ACCEPTED,Paridae,Parus,Parus major",
    "lower_case.csv": "taxonid,acceptednameusageid,scientificname,taxonrank,taxonomicstatus,family,genus\n"
    "t1,,Cyanistes caeruleus,species,accepted,Paridae,Cyanistes\nt2,t1,Parus caeruleus,species,synonym,Paridae,Parus\n"
    "t3,,Parus major,species,accepted,Paridae,Parus\nt4,,Parus major minor,subspecies,accepted,Paridae,Parus",
    "several.csv": "family,species,aliases\nParidae,Cyanistes caeruleus,Tit; Parus caeruleus\nParidae,Parus major,",
    "old.csv": "family,species,old_name\nParidae,Cyanistes caeruleus,Parus caeruleus\nParidae,Parus major,",
    "nested.json": [
        dict(name="blue", children=[dict(name="Cyanistes caeruleus", aliases=["Parus caeruleus", "Parus major"])]),
        dict(name="great", children=[dict(name="Parus major", synonyms=[])]),
    ],
}


@pytest.mark.parametrize("name", SYNONYMS)
def test_an_old_name_is_an_alias_and_no_class(tmp_path, name):
    tree = Hierarchy.from_file(write(tmp_path / name, SYNONYMS[name]))
    assert tree.classes == ["Cyanistes caeruleus", "Parus major"]
    assert match_classes(tree, ["Parus caeruleus", "Parus major"]) == [0, 1]


@pytest.mark.parametrize("text", ["birds: owl, jay\nmammals: fox, elk, hare", "birds,mammals\nowl,fox\njay,elk\n,hare"])
def test_groups_that_list_their_members_are_offered_first(tmp_path, text):
    file = write(tmp_path / "t.txt", text)
    assert offers(file)[0]["options"] == "format='groups'"
    assert (
        shown(Hierarchy.from_file(file, format="groups")) == "birds/owl birds/jay mammals/fox mammals/elk mammals/hare"
    )


def test_lineages_with_the_letters_of_their_ranks(tmp_path):
    text = "id\ttaxonomy\nx1\tk__Fungi; p__Asco; c__Peziza\nx2\tk__Fungi; p__Basidio; c__"
    assert (
        shown(Hierarchy.from_file(write(tmp_path / "t.tsv", text))) == "k__Fungi/p__Asco/c__Peziza k__Fungi/p__Basidio"
    )


def test_pythons_none_is_no_taxon(tmp_path):
    file = write(tmp_path / "t.csv", "family,genus\nFelidae,Lynx\nFelidae,None\nCanidae,None")
    assert shown(Hierarchy.from_file(file)) == "Felidae/Lynx Canidae"
