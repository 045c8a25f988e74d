"""From a folder of photos to a config, with every label checked against the tree first."""

import json
import statistics
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from bilt_mm.apis.calibrating import DEFAULT_TARGET_ACCURACY
from bilt_mm.apis.coverage import Coverage
from bilt_mm.apis.recipes import BACKBONES, Recipe
from bilt_mm.apis.setting_aside import Unseen, set_aside
from bilt_mm.apis.sources import SPLITS, Sources, cut_down, find_sources
from bilt_mm.apis.splits import Splits
from bilt_mm.engine.checkpoints import Checkpoint
from bilt_mm.engine.image_record import NEAR_COPIES_KEY, near_copy_warning, recorded_images
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.labels import Labels
from bilt_mm.photos.decoding import open_picture

__all__ = ["BACKBONES", "Project", "literal", "plan_project"]

_PHOTOS_MEASURED = 50


@dataclass
class Project:
    """Photos and a tree that fit each other.

    Attributes:
        folders: The folder of each split that has one.
        tree_spec: The config's ``hierarchy``.
        tree: The tree that it gives.
        train: The data set that the training photos come from.
        sources: The data sets that the user has made; by default the class folders in ``folders``.
        seed: That of the training.
        start: A checkpoint to fine-tune.
        unseen: The share of unseen classes that the calibration allows for.
    """

    folders: dict[str, Path]
    tree_spec: str | dict[str, Any]
    tree: Hierarchy
    train: Any
    sources: Any = None
    seed: int = 0
    start: Checkpoint | None = None
    unseen: float | None = None

    def __post_init__(self) -> None:
        configs = {
            split: dict(type="NestedFolderDataset", data_root=str(folder)) for split, folder in self.folders.items()
        }
        self.sources = self.sources or Sources(configs, self.folders, self.tree_spec, self.tree)
        datasets = {split: self.train if split == "train" else self.sources.build(split) for split in self.folders}
        nodes = {split: _nodes(dataset, self.tree) for split, dataset in datasets.items()}
        spent = recorded_images(self.start.content).get("trained", ()) if self.start else ()
        self.splits = Splits.of(datasets, nodes, spent)
        self.splits.complete()
        self.near_copies = self.splits.near_copies()

    def describe(self) -> str:
        """How the files were read, the tree's size, what each split holds, and what could spoil the figures."""
        sizes, splits = " / ".join(f"{size:,}" for size in self.tree.level_sizes), self.splits
        lines = [*self.sources.notes, *[""] * bool(self.sources.notes), f"tree: {sizes} classes, coarse to fine"]
        if self.tree.depth == 1:
            lines.append("  It has one level, so all mistakes count alike. Name a taxonomy with --tree.")
        for split in (split for split in SPLITS if split in splits.members):
            members = splits.members[split]
            origin = f" (held out from {splits.held_out[split][0]})" if split in splits.held_out else ""
            origin += "" if splits.groups is None else f" in {len(set(splits.groups[members])):,} group(s)"
            counts = Coverage(self.tree, Counter(splits.nodes[members].tolist()), Counter(), False)
            lines.append(f"{split}{origin}: {counts.describe()}")
        warnings = [f"Warning: {near_copy_warning(self.near_copies)}"] if self.near_copies else []
        return "\n".join([*lines, *self.sources.unseen_notes, *splits.notes, *splits.copies(), *warnings])

    def size(self, split: str) -> int:
        """The number of photos in a split."""
        return len(self.splits.members.get(split, ()))

    def config(self, backbone: str, epochs: int, image_size: int | None) -> str:
        """:meth:`text`, with the usual recipe for these choices."""
        return self.text(Recipe.usual(backbone, image_size, epochs, self.size("train"), self.side))

    def text(self, recipe: Recipe) -> str:
        """The text of the config."""
        calibration = "calibration_dataloader = dict(loader, dataset=dict(calibration, pipeline=test_pipeline))\n"
        trees = {"taxonomy": self.sources.taxonomy_spec, "hierarchy": self.tree_spec}
        unseen = {"unseen": self.unseen} if self.unseen else {}
        text = Template(Path(__file__).with_name("starter_config.txt").read_text()).substitute(
            seed=self.seed,
            trees="\n".join(f"{name} = {literal(spec)}" for name, spec in trees.items() if spec),
            post_processor=literal(
                dict(type="GeneralizedLogitPostProcessor", target_accuracy=DEFAULT_TARGET_ACCURACY, **unseen)
            ),
            recipe=recipe.text(self.tree, self.size("train")),
            datasets=self._datasets(),
            calibration=calibration * ("calibration" in {*self.splits.members, *self.sources.unseen}),
            batch_size=recipe.batch_size(self.size("train")),
        )
        return text + (f"load_from = {literal(self.start.path)}\n" if self.start else "")

    def _datasets(self) -> str:
        lines, sources = [], self.sources
        tree = "hierarchy" if sources.taxonomy is None else "taxonomy"
        for split, config in sources.configs.items():
            options = (f"{key}={tree if key == 'hierarchy' else literal(value)}" for key, value in config.items())
            lines.append(f"{split} = dict({', '.join(options)})")
        if sources.taxonomy is not None:
            lines.append("# The classes that the model never sees. Each serves either the calibration or the test.")
            lines.append('in_tree = dict(type="HierarchicalDataset", hierarchy=hierarchy, taxonomy=taxonomy)')
            for use, given in sources.unseen.items():
                parts = (
                    f"    dict(in_tree, dataset={split}, unseen={literal(names)})," for split, names in given.items()
                )
                lines += [f"unseen_{use} = [", *parts, "]"]
            lines += [f"{split} = dict(in_tree, dataset={split}, drop_missing=True)" for split in sources.configs]
        if self.splits.held_out:
            lines.append("# No photo changes sides when others come or go. Any ids below are exceptions to chance.")
        for split, (source, held) in self.splits.held_out.items():
            lines.append(f'{split} = dict(type="HeldOutSplit", dataset={source}, held_out=True, {literal(held)[5:]}')
            lines.append(f"{source} = dict({split}, held_out=False)")
        for use in sources.unseen:
            known = use if use in self.splits.members else "val"
            joined = f'dict(type="ConcatDataset", datasets=[{known}, *unseen_{use}])'
            lines.append(f'{use} = dict(type="HierarchicalDataset", hierarchy=hierarchy, dataset={joined})')
        if self.near_copies:
            lines.append("# The share of each split that looks like a near-copy of a training photo. Tests warn of it.")
            lines.append(f"{NEAR_COPIES_KEY} = {literal(self.near_copies)}")
        return "\n".join(lines)

    @cached_property
    def side(self) -> int:
        """The usual length of a photo's shorter side."""
        sides, members = [], self.splits.members["train"]
        for index in members[:: max(1, len(members) // _PHOTOS_MEASURED)]:
            with suppress(OSError):  # a file that only OpenCV reads
                sides.append(min(open_picture(Path(self.splits.files[index]).read_bytes()).size))
        return int(statistics.median(sides or [224]))


def plan_project(
    photos: Path,
    tree_file: str | None,
    tree_options: Mapping[str, Any],
    labels: str | None = None,
    label_options: Mapping[str, Any] | None = None,
    group_by: str | int | None = None,
    unseen: Unseen | None = None,
    start: Checkpoint | None = None,
) -> Project:
    """Find the photos' splits and labels, and match every class to the tree. The arguments are those of ``init``.

    A tree with leaves that no photo shows is cut down to the training classes, if the other splits allow it.
    """
    sources = find_sources(photos, tree_file, tree_options, labels, label_options, group_by)
    if unseen:
        sources.unseen = set_aside(sources, unseen, DEFAULT_TARGET_ACCURACY, start.outputs.tree if start else None)
    else:
        _drop_unused_leaves(sources)
    if group_by == "folder" and _names_recur(sources.build("train")):
        for config in sources.configs.values():
            config["group_by"] = "folder name"
        sources.notes.append("Folders of one name are taken for one group, in whichever class they lie.")
    return Project(
        sources.folders,
        sources.spec,
        sources.tree,
        sources.build("train"),
        sources,
        start=start,
        unseen=unseen.share if unseen else None,
    )


def _drop_unused_leaves(sources: Sources) -> None:
    nodes = {split: set(_nodes(sources.build(split), sources.tree).tolist()) for split in sources.configs}
    leaves = sorted(node for node in nodes["train"] if node < sources.tree.num_classes)
    # An inner label stays one only while some leaf is left below it.
    reached = set(sources.tree.ancestors[leaves].flatten().tolist())
    if leaves and len(leaves) < sources.tree.num_classes and all(reached >= used for used in nodes.values()):
        cut_down(sources, leaves)


def _nodes(dataset: Any, tree: Hierarchy) -> np.ndarray:
    nodes = np.array(Labels.of_dataset(dataset).nodes_in(tree))
    return nodes[[dataset.get_data_info(index)["gt_label"] for index in range(len(dataset))]]


def _names_recur(dataset: Any) -> bool:
    """Whether the folders' names are those of places that several classes share, and enough for three splits."""
    infos = (dataset.get_data_info(index) for index in range(len(dataset)))
    pairs = {(info["gt_label"], info["group"].rpartition("/")[2]) for info in infos}
    return 3 <= len({name for _, name in pairs}) < len(pairs)


def literal(value: Any) -> str:
    """Python for a value, in which a path stays text: MMEngine would expand ``{{ ... }}`` even in a string."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).replace("{", r"\x7b")
    if isinstance(value, dict):
        return f"dict({', '.join(f'{key}={literal(item)}' for key, item in value.items())})"
    if isinstance(value, list) and len(value) > 3 and isinstance(value[0], list):
        return "[\n" + "".join(f"    {literal(item)},\n" for item in value) + "]"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    return repr(value)
