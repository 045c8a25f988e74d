"""From a folder of photos to a config, with every label checked against the tree first."""

import json
import statistics
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from bilt_mm.apis.coverage import coverage
from bilt_mm.datasets import HierarchicalDataset, NestedFolderDataset
from bilt_mm.datasets.folders import image_folders
from bilt_mm.datasets.overlap import survey_of
from bilt_mm.engine.image_record import TOLERATED_OVERLAP
from bilt_mm.errors import InputError
from bilt_mm.hierarchy import Hierarchy, as_hierarchy
from bilt_mm.hierarchy.builtin import BUILTIN_TREES
from bilt_mm.models.heads.cost import WARN_ABOVE_PARAMETERS, quadratic_parameters
from bilt_mm.pictures.decoding import open_picture
from bilt_mm.pictures.layout import find_layout, splits_within
from bilt_mm.pictures.splitting import exceptions, is_held_out
from bilt_mm.pictures.survey import describe_problems
from bilt_mm.text import escaped

BACKBONES = {
    "resnet18": dict(depth=18, channels=512, weights="hf://timm/resnet18.a1_in1k"),
    "resnet50": dict(depth=50, channels=2048, weights="hf://timm/resnet50.a1_in1k"),
}
_HELD_OUT_SHARE = 0.15
_COPIES_SHOWN = 20
_LARGEST_SIZE, _SIZE_STEP, _PHOTOS_MEASURED = 224, 32, 50


@dataclass
class Project:
    """Photos and a tree that fit each other.

    Attributes:
        folders: The folder of each split that has one.
        tree_spec: The config's ``hierarchy``.
        tree: The tree that it gives.
        train: The photos of the training folder.
        held_out: The options of the ``HeldOutSplit`` for each split that has no folder, outermost last.
        notes: What the user should know of the photos.
    """

    folders: dict[str, Path]
    tree_spec: str | dict[str, Any]
    tree: Hierarchy
    train: NestedFolderDataset
    held_out: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def describe(self) -> str:
        """The tree's size, and what each split holds."""
        lines = [f"tree: {' / '.join(f'{size:,}' for size in self.tree.level_sizes)} classes, coarse to fine"]
        if self.tree.depth == 1:
            lines.append("  It has one level, so all mistakes count alike. Name a taxonomy with --tree.")
        for split, dataset in self._dataset_configs().items():
            origin = f" (held out from {escaped(str(self.folders['train']))})" * (split in self.held_out)
            lines.append(f"{split}{origin}: {coverage(self.tree, dataset).describe()}")
        return "\n".join([*lines, *self.notes])

    def _dataset_configs(self) -> dict[str, dict[str, Any]]:
        configs: dict[str, Any] = {
            split: dict(type="NestedFolderDataset", data_root=str(folder)) for split, folder in self.folders.items()
        }
        for split, options in self.held_out.items():
            configs[split] = dict(type="HeldOutSplit", dataset=configs["train"], held_out=True, **options)
            configs["train"] = dict(configs[split], held_out=False)
        return {split: configs[split] for split in ("train", "val", "test")}

    def config(self, backbone: str, epochs: int, image_size: int | None) -> str:
        """The text of the config."""
        is_large = quadratic_parameters(self.tree.level_sizes, True, True) > WARN_ABOVE_PARAMETERS
        return Template(Path(__file__).with_name("starter_config.txt").read_text()).substitute(
            BACKBONES[backbone],
            hierarchy=_literal(self.tree_spec),
            compact=", delta_rank=32, hidden_width=256" if is_large else "",
            image_size=image_size or self._image_size(),
            datasets=self._datasets(),
            # A quarter of the photos is left for training however they are split.
            batch_size=max(2, min(32, len(self.train) // 4)),
            epochs=epochs,
        )

    def _datasets(self) -> str:
        lines = [
            f'{split} = dict(type="NestedFolderDataset", data_root={_literal(str(folder))})'
            for split, folder in self.folders.items()
        ]
        if self.held_out:
            lines.append(
                "# A photo's side depends on its content, so photos can come and go. Any ids balance small classes."
            )
        for split, options in self.held_out.items():
            lines.append(f'{split} = dict(type="HeldOutSplit", dataset=train, held_out=True, {_literal(options)[5:]}')
            lines.append(f"train = dict({split}, held_out=False)")
        return "\n".join(lines)

    def _image_size(self) -> int:
        """Enlarging small photos costs time and adds nothing."""
        sides, problems = [], survey_of(self.train).problems
        readable = [index for index in range(len(self.train)) if index not in problems]
        for index in readable[:: max(1, len(readable) // _PHOTOS_MEASURED)]:
            with suppress(OSError):  # a file that only OpenCV reads
                sides.append(min(open_picture(Path(self.train.get_data_info(index)["img_path"]).read_bytes()).size))
        return min(_LARGEST_SIZE, max(1, int(statistics.median(sides or [_LARGEST_SIZE])) // _SIZE_STEP) * _SIZE_STEP)


def plan_project(photos: Path, tree_file: str | None, tree_options: Mapping[str, Any]) -> Project:
    """Find the splits in ``photos`` and match every class folder to the tree.

    A tree with leaves that no photo shows is cut down to the training classes, if the other splits allow it.
    """
    layout = find_layout(photos)
    loose = [
        s for s, folder in layout.folders.items() if s != "train" and list(dict(image_folders(folder))) == [folder]
    ]
    folders = {split: folder for split, folder in layout.folders.items() if split not in loose}
    notes = [
        f"{escaped(str(folder))} has no class folders, so it is left out. `bilt-mm predict` can label it."
        for folder in [*layout.unlabelled, *(layout.folders[split] for split in loose)]
    ]
    datasets = {split: NestedFolderDataset(str(folder)) for split, folder in folders.items()}
    for split, dataset in datasets.items():
        if inner := splits_within(dataset.metainfo["class_paths"]):
            raise InputError(
                f"{folders[split] / inner[0]} and {folders[split] / inner[1]} look like splits, and would become "
                "classes. Put the splits at the top, each with the class folders in it."
            )
    notes += _notes_on_files(datasets)
    spec: str | dict[str, Any] = {"file": tree_file or str(folders["train"]), **tree_options}
    if tree_file and not tree_options:
        spec = tree_file
    tree = as_hierarchy(spec)
    labels = {split: HierarchicalDataset(dataset, tree).get_gt_labels() for split, dataset in datasets.items()}
    trained = set(labels["train"].tolist())
    held_out = _held_out_options(datasets["train"], [split for split in ("test", "val") if split not in folders])

    all_trained = all(trained.issuperset(nodes.tolist()) for nodes in labels.values())
    has_unused_leaves = not trained.issuperset(range(tree.num_classes))
    if tree_file and tree_file not in BUILTIN_TREES and has_unused_leaves and all_trained:
        spec = {"file": tree_file, "classes": str(folders["train"]), **tree_options}
        tree = as_hierarchy(spec)
    return Project(folders, spec, tree, datasets["train"], held_out, notes)


def _held_out_options(photos: NestedFolderDataset, splits: list[str]) -> dict[str, dict[str, Any]]:
    found, options = survey_of(photos), {}
    ids, labels = (np.delete(values, list(found.problems)) for values in (found.ids, photos.get_gt_labels()))
    for seed, split in enumerate(splits):
        pinned = exceptions(ids, labels, _HELD_OUT_SHARE, seed) if len(ids) else {}
        options[split] = dict(by="image", fraction=_HELD_OUT_SHARE, seed=seed, **pinned)
        held = is_held_out(ids, _HELD_OUT_SHARE, seed, **pinned)
        ids, labels = (ids[~held], labels[~held]) if held.any() else (ids[:0], labels[:0])
    if len(ids) < 2:
        raise InputError(f"{photos.data_root} has too few photos: a class needs three different ones to be split.")
    return options


def _notes_on_files(datasets: Mapping[str, NestedFolderDataset]) -> list[str]:
    """The unreadable files, and the identical ones that lie in two splits."""
    found = {split: survey_of(dataset) for split, dataset in datasets.items()}

    def file(split: str, index: Any) -> str:
        return datasets[split].get_data_info(int(index))["img_path"]

    problems = {file(split, index): why for split in found for index, why in found[split].problems.items()}
    notes = [describe_problems(problems)] if problems else []
    for first, second in combinations(found, 2):
        copies = np.setdiff1d(
            np.flatnonzero(np.isin(found[second].ids, found[first].ids)), list(found[second].problems)
        )
        if len(copies):
            refused = first == "train" and len(copies) > TOLERATED_OVERLAP * len(found[second].ids)
            notes.append(
                f"{len(copies):,} {second} photo(s) are identical to {first} photos"
                + (". That is over 1%, so they must go before a figure is taken from them:" if refused else ":")
            )
            for index in copies[:_COPIES_SHOWN]:
                original = np.argmax(found[first].ids == found[second].ids[index])
                notes.append(escaped(f"  {file(second, index)} = {file(first, original)}"))
    return notes


def _literal(value: Any) -> str:
    """Python for a value, in which a path stays text: MMEngine would expand ``{{ ... }}`` even in a string."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).replace("{", r"\x7b")
    if isinstance(value, dict):
        return f"dict({', '.join(f'{key}={_literal(item)}' for key, item in value.items())})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return repr(value)
