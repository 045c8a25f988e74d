"""From a folder of photos to a config, with every label checked against the tree first."""

import json
import statistics
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from bilt_mm.apis.coverage import Coverage
from bilt_mm.apis.sources import SPLITS, Sources, cut_down, find_sources
from bilt_mm.apis.splits import Splits
from bilt_mm.engine.image_record import NEAR_COPIES_KEY, near_copy_warning
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.labels import Labels
from bilt_mm.models.heads.cost import WARN_ABOVE_PARAMETERS, quadratic_parameters
from bilt_mm.pictures.decoding import open_picture

BACKBONES = {
    "resnet18": dict(depth=18, channels=512, weights="hf://timm/resnet18.a1_in1k"),
    "resnet50": dict(depth=50, channels=2048, weights="hf://timm/resnet50.a1_in1k"),
}
_LARGEST_SIZE, _SIZE_STEP, _PHOTOS_MEASURED = 224, 32, 50


@dataclass
class Project:
    """Photos and a tree that fit each other.

    Attributes:
        folders: The folder of each split that has one.
        tree_spec: The config's ``hierarchy``.
        tree: The tree that it gives.
        train: The data set that the training photos come from.
        sources: The data sets that the user has made; by default the class folders in ``folders``.
    """

    folders: dict[str, Path]
    tree_spec: str | dict[str, Any]
    tree: Hierarchy
    train: Any
    sources: Any = None

    def __post_init__(self) -> None:
        configs = {
            split: dict(type="NestedFolderDataset", data_root=str(folder)) for split, folder in self.folders.items()
        }
        self.sources = self.sources or Sources(configs, self.folders, self.tree_spec, self.tree)
        datasets = {split: self.train if split == "train" else self.sources.build(split) for split in self.folders}
        self.splits = Splits.of(datasets, {split: _nodes(dataset, self.tree) for split, dataset in datasets.items()})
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
        return "\n".join([*lines, *splits.notes, *splits.copies(), *warnings])

    def config(self, backbone: str, epochs: int, image_size: int | None) -> str:
        """The text of the config."""
        is_large = quadratic_parameters(self.tree.level_sizes, True, True) > WARN_ABOVE_PARAMETERS
        calibration = "calibration_dataloader = dict(loader, dataset=dict(calibration, pipeline=test_pipeline))\n"
        return Template(Path(__file__).with_name("starter_config.txt").read_text()).substitute(
            BACKBONES[backbone],
            hierarchy=_literal(self.tree_spec),
            compact=", delta_rank=32, hidden_width=256" if is_large else "",
            image_size=image_size or self._image_size(),
            datasets=self._datasets(),
            calibration=calibration * ("calibration" in self.splits.members),
            batch_size=max(2, min(32, len(self.splits.members["train"]) // 3)),
            epochs=epochs,
        )

    def _datasets(self) -> str:
        lines = []
        for split, config in self.sources.configs.items():
            options = (f"{key}={key if key == 'hierarchy' else _literal(value)}" for key, value in config.items())
            lines.append(f"{split} = dict({', '.join(options)})")
        if self.splits.held_out:
            lines.append("# No photo changes sides when others come or go. Any ids below keep the classes balanced.")
        for split, (source, held) in self.splits.held_out.items():
            lines.append(f'{split} = dict(type="HeldOutSplit", dataset={source}, held_out=True, {_literal(held)[5:]}')
            lines.append(f"{source} = dict({split}, held_out=False)")
        if self.near_copies:
            lines.append("# The share of each split that looks like a near-copy of a training photo. Tests warn of it.")
            lines.append(f"{NEAR_COPIES_KEY} = {_literal(self.near_copies)}")
        return "\n".join(lines)

    def _image_size(self) -> int:
        """Enlarging small photos costs time and adds nothing."""
        sides, members = [], self.splits.members["train"]
        for index in members[:: max(1, len(members) // _PHOTOS_MEASURED)]:
            with suppress(OSError):  # a file that only OpenCV reads
                sides.append(min(open_picture(Path(self.splits.files[index]).read_bytes()).size))
        return min(_LARGEST_SIZE, max(1, int(statistics.median(sides or [_LARGEST_SIZE])) // _SIZE_STEP) * _SIZE_STEP)


def plan_project(
    photos: Path,
    tree_file: str | None,
    tree_options: Mapping[str, Any],
    labels: str | None = None,
    label_options: Mapping[str, Any] | None = None,
    group_by: str | int | None = None,
) -> Project:
    """Find the photos' splits and labels, and match every class to the tree. The arguments are those of ``init``.

    A tree with leaves that no photo shows is cut down to the training classes, if the other splits allow it.
    """
    sources = find_sources(photos, tree_file, tree_options, labels, label_options, group_by)
    datasets = {split: sources.build(split) for split in sources.configs}
    nodes = {split: set(_nodes(dataset, sources.tree).tolist()) for split, dataset in datasets.items()}
    leaves = sorted(node for node in nodes["train"] if node < sources.tree.num_classes)
    # An inner label stays one only while some leaf is left below it.
    reached = set(sources.tree.ancestors[leaves].flatten().tolist())
    if leaves and len(leaves) < sources.tree.num_classes and all(reached >= used for used in nodes.values()):
        cut_down(sources, leaves)
    if group_by == "folder" and _names_recur(datasets["train"]):
        for config in sources.configs.values():
            config["group_by"] = "folder name"
        sources.notes.append("Folders of one name are taken for one group, in whichever class they lie.")
    return Project(sources.folders, sources.spec, sources.tree, sources.build("train"), sources)


def _nodes(dataset: Any, tree: Hierarchy) -> np.ndarray:
    nodes = np.array(Labels.of_dataset(dataset).nodes_in(tree))
    return nodes[[dataset.get_data_info(index)["gt_label"] for index in range(len(dataset))]]


def _names_recur(dataset: Any) -> bool:
    """Whether the folders' names are those of places that several classes share, and enough for three splits."""
    infos = (dataset.get_data_info(index) for index in range(len(dataset)))
    pairs = {(info["gt_label"], info["group"].rpartition("/")[2]) for info in infos}
    return 3 <= len({name for _, name in pairs}) < len(pairs)


def _literal(value: Any) -> str:
    """Python for a value, in which a path stays text: MMEngine would expand ``{{ ... }}`` even in a string."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).replace("{", r"\x7b")
    if isinstance(value, dict):
        return f"dict({', '.join(f'{key}={_literal(item)}' for key, item in value.items())})"
    if isinstance(value, list) and len(value) > 3 and isinstance(value[0], list):
        return "[\n" + "".join(f"    {_literal(item)},\n" for item in value) + "]"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return repr(value)
