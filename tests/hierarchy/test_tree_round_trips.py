"""A random tree, written in each format, is read back as it was."""

import csv
import io
import json
from xml.sax.saxutils import quoteattr

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from tree_files import paths, write

from bilt_mm import Hierarchy

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)
# Each word starts with letters that no heading does. The endings are what a careless reader would trip over.
ENDINGS = ["", "", "", " gull", "-é", "'s", " (juv.)", " 737", "_b", " & co"]


@st.composite
def trees(draw):
    """Nested dictionaries of distinct names, ragged, with two top nodes or more and a first one that branches."""
    numbers = iter(draw(st.permutations(range(100))))

    def children(depth, least):
        found = {}
        for _ in range(draw(st.integers(least, 3)) if depth < 3 else 0):
            name = "Zq" + "".join("abcdefghij"[int(digit)] for digit in str(next(numbers)))
            found[name + draw(st.sampled_from(ENDINGS))] = children(depth + 1, 2 if not (depth or found) else 0)
        return found

    return children(0, 2)


def walk(tree, above=()):
    for name, below in tree.items():
        yield (*above, name), below
        yield from walk(below, (*above, name))


def leaves(tree):
    return [path for path, below in walk(tree) if not below]


def padded(tree):
    depth = max(map(len, leaves(tree)))
    return [f"level_{h + 1}" for h in range(depth)], [[*path, *[""] * (depth - len(path))] for path in leaves(tree)]


def table(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def backwards(tree):
    """The classes with their indices, in another order than that of the indices."""
    return list(enumerate(leaves(tree)))[::-1]


def indexed_table(tree):
    header, rows = padded(tree)
    return table([["id", *header], *([index, *row] for index, row in reversed(list(enumerate(rows))))], ";")


def outline(indent, bullet=""):
    return lambda tree: "\n".join(indent * (len(path) - 1) + bullet + path[-1] for path, _ in walk(tree))


def nested(tree, key):
    return [{key: name, "children": nested(below, key)} for name, below in tree.items()]


def linked(tree):
    ids = {path: index for index, (path, _) in enumerate(walk(tree), start=1)}
    return [{"id": index, "name": path[-1], "parent": ids.get(path[:-1])} for path, index in ids.items()]


def choices(tree):
    return "".join(f"<Choice value={quoteattr(name)}>{choices(below)}</Choice>" for name, below in tree.items())


def newick(tree):
    quoted = {"'" + name.replace("'", "''") + "':0.5": below for name, below in tree.items()}
    return "(" + ",".join(newick(below) + name for name, below in quoted.items()) + ")" if tree else ""


WRITERS = {
    "table.csv": lambda tree: table([padded(tree)[0], *padded(tree)[1]]),
    "indexed.csv": indexed_table,
    "table.xlsx": lambda tree: {"Tree": [padded(tree)[0], *padded(tree)[1]]},
    "paths.txt": lambda tree: "\n".join(" > ".join(path) for path, _ in walk(tree)),
    "indexed.txt": lambda tree: "\n".join(f"{index}: {' > '.join(path)}" for index, path in backwards(tree)),
    "spaces.txt": outline("  "),
    "tabs.txt": outline("\t"),
    "bullets.md": outline("    ", "- "),
    "nested.json": json.dumps,
    "nested.yaml": lambda tree: yaml.safe_dump(tree, sort_keys=False),
    "values.json": lambda tree: nested(tree, "value"),
    "linked.json": linked,
    "index.json": lambda tree: {index: list(path) for index, path in backwards(tree)},
    "rows.jsonl": lambda tree: "\n".join(
        json.dumps(dict(zip(padded(tree)[0], row, strict=True))) for row in padded(tree)[1]
    ),
    "studio.xml": lambda tree: f'<View><Taxonomy name="t" toName="i">{choices(tree)}</Taxonomy></View>',
    "tree.nwk": lambda tree: newick(tree) + ";",
}


@pytest.mark.parametrize("name", WRITERS)
@seeded
@given(tree=trees())
def test_paths_and_class_order_survive(tmp_path_factory, name, tree):
    file = write(tmp_path_factory.getbasetemp() / name, WRITERS[name](tree))
    assert paths(Hierarchy.from_file(file)) == leaves(tree)


@seeded
@given(tree=trees(), step=st.sampled_from([1, -1]))
def test_edges_survive_in_either_direction(tmp_path_factory, tree, step):
    edges = [("all", *path)[-2:][::step] for path, _ in walk(tree)]
    file = write(tmp_path_factory.getbasetemp() / "edges.tsv", table(edges, "\t"))
    assert sorted(paths(Hierarchy.from_file(file))) == sorted(leaves(tree))


@seeded
@given(tree=trees(), data=st.data())
def test_storing_and_selecting_keep_the_paths(tree, data):
    whole = Hierarchy.from_paths(leaves(tree))
    assert paths(Hierarchy.from_dict(json.loads(json.dumps(whole.to_dict())))) == leaves(tree)
    chosen = data.draw(st.lists(st.sampled_from(range(whole.num_classes)), min_size=1, unique=True))
    assert paths(whole.select(chosen)) == [leaves(tree)[leaf] for leaf in chosen]
