"""The pictures under review, with the labels, splits and groups that they have."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bilt_mm.apis.sources import Sources
from bilt_mm.datasets.overlap import survey_of
from bilt_mm.errors import InputError
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.labels import Labels
from bilt_mm.inference.console import warn
from bilt_mm.inference.sources import list_images
from bilt_mm.photos.survey import describe_problems, survey

MAX_PICTURES = 1_000_000


@dataclass
class Subjects:
    """Each list has an entry for each readable picture, or is empty.

    Attributes:
        tree: The tree that they are judged in.
        root: The folder that ``files`` start from.
        files: Their paths, with slashes.
        ids: The id of each one's content.
        labels: The path of each one's class.
        nodes: Its node in ``tree``, or −1 if that lacks it.
        splits: The split that the user has put it into.
        groups: Its camera, site or specimen.
    """

    tree: Hierarchy
    root: Path
    files: list[str] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)
    labels: list[tuple[str, ...]] = field(default_factory=list)
    nodes: list[int] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)

    @classmethod
    def labelled(cls, root: Path, sources: Sources, tree: Hierarchy) -> "Subjects":
        """Those of all the user's splits."""
        datasets, found, problems = {split: sources.build(split) for split in sources.configs}, cls(tree, root), {}
        require_few(sum(map(len, datasets.values())))
        for split, dataset in datasets.items():
            surveyed, labels = survey_of(dataset), Labels.of_dataset(dataset)
            own, nodes = labels.nodes_in(sources.tree), labels.nodes_in(tree, allow_missing=True)
            paths = [
                tree.path(node) if node >= 0 else sources.tree.path(at) for node, at in zip(nodes, own, strict=True)
            ]
            for index, info in enumerate(map(dataset.get_data_info, range(len(dataset)))):
                if index in surveyed.problems:
                    problems[info["img_path"]] = surveyed.problems[index]
                    continue
                found._add(info["img_path"], surveyed.ids[index])
                found.labels.append(paths[info["gt_label"]])
                found.nodes.append(nodes[info["gt_label"]])
                found.splits += [split] * (len(datasets) > 1)
                found.groups += [info["group"]] if "group" in info else []
        return found._checked(problems)

    @classmethod
    def unlabelled(cls, root: Path, tree: Hierarchy) -> "Subjects":
        """All those under a folder."""
        files, found = list(map(str, list_images(root))), cls(tree, root)
        require_few(len(files))
        ids, problems = survey(files)
        for index in np.delete(np.arange(len(files)), list(problems)):
            found._add(files[index], ids[index])
        return found._checked({files[index]: problem for index, problem in problems.items()})

    def path(self, index: int) -> str:
        """Where a picture is."""
        return os.path.join(self.root, self.files[index])

    def _add(self, file: str, content_id: int) -> None:
        self.files.append(os.path.relpath(file, self.root).replace(os.sep, "/"))
        self.ids.append(int(content_id))

    def _checked(self, problems: dict[str, str]) -> "Subjects":
        if problems:
            warn(describe_problems(problems))
        if not self.files:
            raise InputError(f"{self.root} holds no readable picture.")
        return self


def require_few(pictures: int) -> None:
    """The page lists every picture, so that it can save the whole table."""
    if pictures > MAX_PICTURES:
        raise InputError(f"There are {pictures:,} pictures, and a review takes {MAX_PICTURES:,}. Take them in parts.")
