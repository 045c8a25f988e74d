"""Putting our wrappers around a run's data sets, and finding them there again."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from mmengine.runner import Runner

from bilt_mm.datasets import HierarchicalDataset, LoadPicture, ReadableImages, ReseededWorkers
from bilt_mm.engine.lookup import sections, type_name
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.labels import nested


def matched(dataset: Any, tree: Hierarchy) -> Any:
    """A data set, or its config, whose labels are the tree's nodes. A wrapper that it already has is kept."""
    if not isinstance(dataset, Mapping):
        if wrappers_in(dataset):
            return dataset
    elif is_wrapper(dataset):
        return {"hierarchy": tree, **dataset}
    elif "datasets" in dataset:
        return {**dataset, "datasets": [matched(part, tree) for part in dataset["datasets"]]}
    elif any(is_wrapper(section) or "datasets" in section for section in sections(dataset.get("dataset"))):
        return {**dataset, "dataset": matched(dataset["dataset"], tree)}
    return {"type": "mmpretrain.HierarchicalDataset", "hierarchy": tree, "dataset": dataset}


def safeguard_loaders(runner: Runner) -> None:
    """Let the loaders that are still configs survive bad files, and draw the same after an interruption."""
    for name in ("_train_dataloader", "_val_dataloader", "_test_dataloader"):
        if not isinstance(getattr(runner, name), Mapping):
            continue
        loader = dict(getattr(runner, name))
        if isinstance(loader["dataset"], Mapping):
            dataset = copy.deepcopy(loader["dataset"])
            steps = [step for step in sections(dataset) if type_name(step) in ("LoadImageFromFile", "LoadPicture")]
            for step in steps:
                step["type"] = LoadPicture
            # Another loader may read files that we cannot.
            loader["dataset"] = {"type": ReadableImages, "dataset": dataset} if steps else dataset
        if loader.get("persistent_workers"):
            # Lasting workers draw one number from the global stream when they start, which a resumed run does again.
            loader.setdefault("generator", torch.Generator().manual_seed(runner.seed))
            if name == "_train_dataloader":
                loader["dataset"] = {"type": ReseededWorkers, "dataset": loader["dataset"], "seed": runner.seed}
        setattr(runner, name, loader)


def is_wrapper(config: Mapping[str, Any]) -> bool:
    """Whether a section of a config describes a :class:`HierarchicalDataset`."""
    kind = config.get("type")
    return kind is HierarchicalDataset or str(kind).endswith("HierarchicalDataset")


def wrappers_in(dataset: Any) -> list[HierarchicalDataset]:
    """The wrappers within a built data set, outermost first."""
    return [inner for inner in nested(dataset) if isinstance(inner, HierarchicalDataset)]


def has_inner_labels(dataset: Any) -> bool:
    """Whether some class of a built data set is an inner node."""
    return any(wrapper.has_inner_labels for wrapper in wrappers_in(dataset))
