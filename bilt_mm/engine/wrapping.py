"""Putting a :class:`HierarchicalDataset` around data sets, and finding it there again."""

from collections.abc import Mapping
from typing import Any

from bilt_mm.datasets import HierarchicalDataset
from bilt_mm.datasets.labels import nested
from bilt_mm.engine.lookup import sections
from bilt_mm.hierarchy import Hierarchy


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
