"""From a folder of photos to a config, with every label checked against the tree first."""

import json
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

from PIL import Image

from bilt_mm.apis.coverage import coverage
from bilt_mm.datasets import HierarchicalDataset, NestedFolderDataset
from bilt_mm.datasets.folders import image_folders
from bilt_mm.errors import InputError
from bilt_mm.hierarchy import Hierarchy, as_hierarchy
from bilt_mm.hierarchy.builtin import BUILTIN_TREES
from bilt_mm.hierarchy.readers.folders import is_junk
from bilt_mm.models.heads.cost import WARN_ABOVE_PARAMETERS, quadratic_parameters

BACKBONES = {
    "resnet18": dict(depth=18, channels=512, weights="hf://timm/resnet18.a1_in1k"),
    "resnet50": dict(depth=50, channels=2048, weights="hf://timm/resnet50.a1_in1k"),
}
_SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_HELD_OUT_SHARE = 0.15
_UNREADABLE_SHOWN = 20
_LARGEST_SIZE, _SIZE_STEP, _PHOTOS_MEASURED = 224, 32, 50


@dataclass
class Project:
    """Photos and a tree that fit each other.

    Attributes:
        folders: The folder of each split that has one.
        tree_spec: The config's ``hierarchy``.
        tree: The tree that it gives.
        train: The photos of the training folder.
    """

    folders: dict[str, Path]
    tree_spec: str | dict[str, Any]
    tree: Hierarchy
    train: NestedFolderDataset

    def describe(self) -> str:
        """The tree's size, and what each split holds."""
        lines = [f"tree: {' / '.join(f'{size:,}' for size in self.tree.level_sizes)} classes, coarse to fine"]
        if self.tree.depth == 1:
            lines.append("  It has one level, so all mistakes count alike. Name a taxonomy with --tree.")
        for split in ("train", "val", "test"):
            if split in self.folders:
                dataset = dict(type="NestedFolderDataset", data_root=str(self.folders[split]))
                lines.append(f"{split}: {coverage(self.tree, dataset).describe()}")
            else:
                lines.append(f"{split}: {_HELD_OUT_SHARE:.0%} of each class is held out from training")
        return "\n".join(lines)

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
        for split in ("test", "val"):
            if split not in self.folders:
                lines.append(
                    f'{split} = dict(type="HeldOutSplit", dataset=train, fraction={_HELD_OUT_SHARE}, held_out=True)'
                )
                lines.append(f"train = dict({split}, held_out=False)")
        return "\n".join(lines)

    def _image_size(self) -> int:
        """Enlarging small photos costs time and adds nothing."""
        sides = []
        for index in range(0, len(self.train), max(1, len(self.train) // _PHOTOS_MEASURED)):
            with Image.open(self.train.get_data_info(index)["img_path"]) as image:
                sides.append(min(image.size))
        return min(_LARGEST_SIZE, max(1, int(statistics.median(sides)) // _SIZE_STEP) * _SIZE_STEP)


def plan_project(photos: Path, tree_file: str | None, tree_options: Mapping[str, Any]) -> Project:
    """Find the splits in ``photos`` and match every class folder to the tree.

    A tree with leaves that no photo shows is cut down to the training classes, if the other splits allow it.
    """
    folders = _split_folders(photos)
    datasets = {split: NestedFolderDataset(str(folder)) for split, folder in folders.items()}
    files = [dataset.get_data_info(index)["img_path"] for dataset in datasets.values() for index in range(len(dataset))]
    if unreadable := [file for file in files if not _is_image(file)]:
        raise InputError(
            f"{len(unreadable):,} of the images cannot be read, and would stop training. Mend or remove them:\n  "
            + "\n  ".join(unreadable[:_UNREADABLE_SHOWN])
        )
    spec: str | dict[str, Any] = {"file": tree_file or str(folders["train"]), **tree_options}
    if tree_file and not tree_options:
        spec = tree_file
    tree = as_hierarchy(spec)
    labels = {split: HierarchicalDataset(dataset, tree).get_gt_labels() for split, dataset in datasets.items()}
    trained = set(labels["train"].tolist())
    if len(labels["train"]) - len(trained) < 3 - len(folders) or len(labels["train"]) < 2:
        raise InputError(f"{folders['train']} has too few photos: a class needs three to be split.")

    all_trained = all(trained.issuperset(nodes.tolist()) for nodes in labels.values())
    has_unused_leaves = not trained.issuperset(range(tree.num_classes))
    if tree_file and tree_file not in BUILTIN_TREES and has_unused_leaves and all_trained:
        spec = {"file": tree_file, "classes": str(folders["train"]), **tree_options}
        tree = as_hierarchy(spec)
    return Project(folders, spec, tree, datasets["train"])


def _is_image(file: str) -> bool:
    """By its header alone, so that a million photos take minutes."""
    try:
        Image.open(file).close()
    except (OSError, Image.DecompressionBombError):
        return False
    return True


def _split_folders(photos: Path) -> dict[str, Path]:
    if not photos.is_dir():
        raise InputError(f"{photos} is not a folder.")
    subfolders = sorted(path for path in photos.iterdir() if path.is_dir() and not is_junk(path.name))
    with_images = [folder for folder in subfolders if next(image_folders(folder), None)]
    splits = [_SPLIT_NAMES.get(folder.name.lower()) for folder in with_images]
    # "train" alone among other folders is a class: the vehicle.
    if "train" not in splits or (None in splits and not {"val", "test"} & set(splits)):
        return {"train": photos}
    if None in splits or len(set(splits)) < len(splits):
        raise InputError(
            f"{photos} holds the folders {', '.join(folder.name for folder in with_images)}, which are neither "
            "one each of train, val and test, nor all classes. Move the odd ones out."
        )
    return {split: with_images[splits.index(split)] for split in ("train", "val", "test") if split in splits}


def _literal(value: Any) -> str:
    """Python for a value, in which a path stays text: MMEngine would expand ``{{ ... }}`` even in a string."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).replace("{", r"\x7b")
    if isinstance(value, dict):
        return f"dict({', '.join(f'{key}={_literal(item)}' for key, item in value.items())})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return repr(value)
