"""The commands on the outputs of anyone's model."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from projects import write_tree

from bilt_mm import Hierarchy
from bilt_mm.calibration.saved_logits import SavedLogits
from bilt_mm.cli import main
from bilt_mm.errors import InputError

PATHS = [(f"group {leaf // 3}", f"class {leaf}") for leaf in range(12)]
NAMES = np.array([name for _, name in PATHS])
ORDER = np.random.RandomState(0).permutation(12)


def outputs(seed, count=600):
    random = np.random.RandomState(seed)
    labels = random.randint(12, size=count)
    is_kin = labels[:, None] // 3 == np.arange(12) // 3
    return (2.5 * np.eye(12)[labels] + 2 * is_kin + random.randn(count, 12)).round(3), labels


def write(kind, name, logits, labels):
    """The file, and the flags that it needs."""
    if kind == "in the tree's order":
        np.savez(f"{name}.npz", logits=logits, labels=labels)
    elif kind == "numbered labels":
        np.savez(f"{name}.npz", logits=logits[:, ORDER], labels=ORDER.argsort()[labels], classes=NAMES[ORDER])
    elif kind == "probabilities":
        shares = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        np.savez(f"{name}.npz", logits=shares[:, ORDER], labels=NAMES[labels])
        Path("classes.txt").write_bytes("\r\n".join(NAMES[ORDER]).encode("utf-8-sig"))
        return f"{name}.npz", "--classes", "classes.txt"
    else:
        with open(f"{name}.csv", "w", newline="", encoding="utf-8-sig") as file:
            rows = (
                [row, NAMES[label], *values[ORDER]]
                for row, (label, values) in enumerate(zip(labels, logits, strict=True))
            )
            csv.writer(file).writerows([["", "Label", *NAMES[ORDER]], *rows])
        return (f"{name}.csv",)
    return (f"{name}.npz",)


def answers(post, *arguments):
    Path("answers.csv").unlink(missing_ok=True)
    assert main(["predict", post, *arguments, "--out", "answers.csv"]) == 0
    with open("answers.csv", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(autouse=True)
def plain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tree(Path("tree.txt"), PATHS)
    for seed, name in enumerate(("plain_val", "plain_test")):
        write("in the tree's order", name, *outputs(seed))
    assert main(["calibrate", "tree.txt", "plain_val.npz", "--target-accuracy", "0.95", "--out", "plain.pth"]) == 0


@pytest.mark.parametrize("kind", ["numbered labels", "probabilities", "table"])
def test_every_kind_of_file_gives_the_same_answers(kind):
    val, test = (write(kind, name, *outputs(seed)) for seed, name in enumerate(("val", "test")))
    assert main(["calibrate", "tree.txt", *val, "--target-accuracy", "0.95", "--out", "post.pth"]) == 0
    assert main(["test", "post.pth", *test, "--out", "metrics.json", "--report", "report"]) == 0
    metrics, (logits, labels) = json.loads(Path("metrics.json").read_text()), outputs(1)
    assert metrics["lca/accuracy"] == pytest.approx(100 * np.mean(logits.argmax(axis=1) == labels))
    assert 0.92 < metrics["fallback/accuracy"] < 0.98
    own, plain = (
        [row["trusted_label"] for row in answers(*given)]
        for given in (("post.pth", *test), ("plain.pth", "plain_test.npz"))
    )
    assert own == plain


def test_the_methods_are_compared_on_two_sets(capsys):
    (calib_logits, calib_labels), (logits, labels) = outputs(0), outputs(1)
    truths = ["group 0", *NAMES[labels[1:]]]
    np.savez("both.npz", calib_logits=calib_logits, calib_labels=calib_labels, test_logits=logits, test_labels=truths)
    capsys.readouterr()
    assert main(["compare-fallbacks", "tree.txt", "both.npz"]) == 0
    table, remarks = capsys.readouterr()
    flat_row = next(line for line in table.splitlines() if "flat classifier" in line)
    assert f" {np.mean(logits.argmax(axis=1)[1:] == labels[1:]):.3f} " in flat_row
    assert "Warning: 1 test samples of inner nodes are left out." in remarks.splitlines()

    assert main(["compare-fallbacks", "tree.txt", "plain_val.npz"]) == 1
    assert "needs two sets" in capsys.readouterr().err


def test_a_checklist_runners_up_and_adapting(capsys):
    Path("here.txt").write_text("group 0\n\nclass 7\n")
    rows = answers("plain.pth", "plain_test.npz", "--only", "here.txt", "--top", "2")
    assert {row[key] for row in rows for key in ("best_leaf", "top2_label")} == set(NAMES[[0, 1, 2, 7]])

    logits, labels = outputs(2, 3000)
    common = labels % 3 == 0
    np.save("site.npy", logits[common])
    capsys.readouterr()
    before = answers("plain.pth", "site.npy")
    assert "--adapt corrects for that" in capsys.readouterr().err
    after = answers("plain.pth", "site.npy", "--adapt")
    assert "another mix" not in capsys.readouterr().err
    first, second = (np.mean([row["best_leaf"] for row in rows] == NAMES[labels[common]]) for rows in (before, after))
    assert second > first + 0.03


def test_unnamed_columns_of_another_number_are_refused(capsys):
    np.save("other.npy", outputs(0)[0][:, :11])
    assert main(["predict", "plain.pth", "other.npy"]) == 1
    assert "has 11 columns, and the tree 12" in capsys.readouterr().err


def test_numbers_that_could_be_names_or_columns_are_refused(capsys):
    (logits, labels), ids = outputs(0), sorted(map(str, range(12)))
    write_tree(Path("ids.txt"), [(f"group {leaf // 3}", name) for leaf, name in enumerate(ids)])
    np.savez("ids.npz", logits=logits, labels=labels, classes=ids)
    assert main(["calibrate", "ids.txt", "ids.npz"]) == 1
    assert "could be names or columns" in capsys.readouterr().err
    np.savez("from_one.npz", logits=logits, labels=labels + 1)
    assert main(["calibrate", "tree.txt", "from_one.npz"]) == 1


def test_a_later_file_must_have_every_column_and_be_another_one(capsys):
    np.savez("short.npz", logits=outputs(1)[0][:, 1:], classes=NAMES[1:])
    assert main(["predict", "plain.pth", "short.npz"]) == 1
    assert "no column for 'class 0'" in capsys.readouterr().err
    for file, is_warned in (("plain_test.npz", False), ("plain_val.npz", True)):
        assert main(["test", "plain.pth", file]) == 0
        assert ("calibrated this model" in capsys.readouterr().err) == is_warned


def test_a_checklist_takes_probabilities_of_zero():
    np.save("sure.npy", np.eye(12))
    Path("here.txt").write_text("group 0\n")
    rows = answers("plain.pth", "sure.npy", "--only", "here.txt")
    assert [row["best_leaf"] for row in rows[:3]] == list(NAMES[:3])
    assert {row["best_leaf"] for row in rows} == set(NAMES[:3])


def test_names_of_every_kind_are_read():
    Path("odd.csv").write_text("filename,label,husky,file\na.jpg,file,0.5,1.5\n")
    saved = SavedLogits.read("odd.csv", "test")
    assert (saved.classes, saved.files, saved.logits.tolist()) == (["husky", "file"], ["a.jpg"], [[0.5, 1.5]])
    np.savez("bytes.npz", logits=[[2.0, 1.0]], classes=["Möwe".encode(), b"tern"])
    assert SavedLogits.read("bytes.npz", "test").classes == ["Möwe", "tern"]


def test_unseen_labels_go_by_their_path_and_are_listed():
    tree, labels = Hierarchy.from_paths(PATHS), np.array(["group 1/new", "group 1>newer", "stranger", "class 3"])
    saved = SavedLogits("file", torch.zeros(4, 12), None, labels, None, list("abcd"))
    with pytest.warns(UserWarning, match="3 class.*stranger"):
        nodes, _ = saved.truths(tree, tree, with_unseen=True)
    assert nodes.tolist() == [tree.node("group 1")] * 2 + [tree.root, 3]
    saved.labels = np.array(["clas 3"] * 4)
    with pytest.raises(InputError, match="but 'class 3' is"):
        saved.truths(tree, tree, with_unseen=True)
    saved.labels = np.array(["elsewhere > class 3"] * 4)
    with pytest.raises(InputError, match="under a group that the tree lacks"):
        saved.truths(tree, tree, with_unseen=True)
