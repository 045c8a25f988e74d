"""Finding things in a Runner and in a config."""

from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.model import BaseTTAModel, is_model_wrapper
from mmengine.runner import Runner
from torch import nn

from bilt_mm.evaluation.tree_metric import TreeMetric
from bilt_mm.hierarchy import HierarchySpec


def unwrap(model: nn.Module) -> Any:
    """The classifier inside the wrappers for DDP and TTA."""
    while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
        model = model.module  # type: ignore[assignment]
    return model


def is_stock_metric(metric: Any) -> bool:
    """Whether a metric is MMPretrain's, and so compares bare numbers."""
    return type(metric).__module__.startswith("mmpretrain.")


def sections(config: Any) -> Iterator[Any]:
    """Every dict within a config, itself included. Trees written out in it are not entered."""
    if isinstance(config, Mapping):
        yield config
        children = [value for key, value in config.items() if key != "hierarchy"]
    else:
        children = list(config) if isinstance(config, list | tuple) else []
    for child in children:
        yield from sections(child)


def tree_specs(runner: Runner) -> list[HierarchySpec]:
    """The trees named by a Runner's post-processor, evaluators and data sets, before they are built."""
    evaluators = [runner._test_evaluator, runner._val_evaluator]
    parts = [runner.cfg.get("post_processor"), *evaluators]
    parts += [runner._train_dataloader, runner._val_dataloader, runner._test_dataloader]
    specs = [section["hierarchy"] for section in sections(parts) if section.get("hierarchy") is not None]
    built = [
        m for e in evaluators for m in (e if isinstance(e, list) else getattr(e, "__dict__", {}).get("metrics", []))
    ]
    return specs + [metric._hierarchy for metric in built if isinstance(metric, TreeMetric) and metric._hierarchy]


def type_name(config: Mapping[str, Any]) -> str:
    """The class that a config names, without its scope or module."""
    kind = config.get("type", "")
    return getattr(kind, "__name__", str(kind)).rpartition(".")[2]
