"""The hook that keeps labels, outputs, checkpoints and metrics of one run in agreement with its tree."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.logging import print_log
from mmengine.model import BaseTTAModel
from mmengine.runner import Runner
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.utils import consume_prefix_in_state_dict_if_present

from bilt_mm.engine.fallback_setup import prepare_fallback
from bilt_mm.engine.load_record import BackboneRecord, LoadRecord
from bilt_mm.engine.lookup import is_stock_metric, sections, tree_specs, unwrap
from bilt_mm.engine.recipe import labels_per_image
from bilt_mm.engine.stored import META_KEY, outputs_record, stored_outputs
from bilt_mm.engine.terminal import say
from bilt_mm.engine.wrapping import has_inner_labels, is_wrapper, matched, wrappers_in
from bilt_mm.errors import CheckpointError, ClassMatchError
from bilt_mm.evaluation.tree_metric import TreeMetric
from bilt_mm.hierarchy import Hierarchy, as_hierarchy
from bilt_mm.hierarchy.labels import Labels
from bilt_mm.models.decision import Decision
from bilt_mm.models.fallback import Fallback
from bilt_mm.models.heads.level_head import LevelHead
from bilt_mm.models.heads.tree_head import TreeHead


class HierarchyHook(Hook):
    """Added by itself to every Runner that has a tree; a config never names it.

    For a tree head it wraps each data set in a :class:`HierarchicalDataset`. For any head it tells the
    metrics what the outputs mean, stores that in checkpoints, and refuses to test on weights that did not load.
    """

    # After EMAHook, which swaps the weights that are evaluated.
    priority = "BELOW_NORMAL"

    def __init__(self, runner: Runner) -> None:
        self.classifier = unwrap(runner.model)
        head = getattr(self.classifier, "head", None)
        self.tree_head = head if isinstance(head, TreeHead) else None
        self._specs = tree_specs(runner)
        self._load_record = LoadRecord(self.classifier)
        self._backbone_record = BackboneRecord(self.classifier)
        self._training_wrappers = [part for part in sections(runner._train_dataloader) if is_wrapper(part)]
        self._stored, self._stored_config = Labels(), None
        self._trained_on: Labels | None = None
        self._bound: set[TreeMetric] = set()
        self._decision: Decision | None = None
        self._has_warned = False
        for module in filter(lambda module: isinstance(module, BaseTTAModel), runner.model.modules()):
            module.decides_after_averaging = True
        if self.tree_head is not None:
            self.tree_head.defer_load_errors = True
            self._set_one_hot_width(self.tree_head.num_classes)
            for name in ("_train_dataloader", "_val_dataloader", "_test_dataloader"):
                loader = getattr(runner, name)
                if isinstance(loader, Mapping):
                    dataset = matched(loader["dataset"], self.tree_head.hierarchy)
                    setattr(runner, name, {**loader, "dataset": dataset})

    @classmethod
    def of(cls, runner: Runner) -> HierarchyHook | None:
        """The Runner's hook, if it has one."""
        return next((hook for hook in runner.hooks if isinstance(hook, cls)), None)

    @classmethod
    def install(cls, runner: Runner) -> HierarchyHook:
        """The Runner's hook, which is added if it has none."""
        hook = cls.of(runner)
        if hook is None:
            hook = cls(runner)
            runner.register_hook(hook)
        return hook

    @cached_property
    def tree(self) -> Hierarchy | None:
        """The tree that the config names: the head's, else the post-processor's, an evaluator's or a data set's."""
        if self.tree_head is not None:
            return self.tree_head.hierarchy
        return as_hierarchy(self._specs[0]) if self._specs else None

    def meanings(self, dataset: Any) -> tuple[Labels, Labels]:
        """What a data set's labels mean, and what the model's outputs mean."""
        labels = self._checked_labels(dataset)
        return labels, self._outputs(dataset, labels)[0]

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self._stored, self._trained_on = stored_outputs(checkpoint), None
        self._stored_config = (checkpoint.get("meta") or {}).get("cfg")
        self._load_record.is_resuming = bool(runner._resume)
        self._bound.clear()

    def require_resumable(self) -> None:
        """Refuse to resume from the checkpoint that was just loaded, unless all of it fits."""
        self._load_record.require_resumable(self.classifier)

    def before_train(self, runner: Runner) -> None:
        if self.tree_head is not None and self.tree_head.tree_change:
            say(self.tree_head.tree_change)
            self._load_record.forgive_head()
        if problem := self._load_record.problem(self.classifier):
            runner.logger.warning(f"What does not fit is trained from scratch. The checkpoint differs: {problem}.")
        self._load_record.clear()
        if not runner._has_loaded:
            self._backbone_record.require_pretrained()
        Fallback.detach(self.classifier)

        dataset = runner.train_dataloader.dataset
        self._trained_on = self._checked_labels(dataset).as_outputs()
        self._bound.clear()
        if has_inner_labels(dataset) and not (self.tree_head and self.tree_head.learns_from_inner_nodes):
            raise ClassMatchError(
                "Some training images are labelled with an inner node of the tree, which this head cannot learn "
                "from. Use LogitsTreeHead, or leave those images out."
            )
        if wrappers_in(dataset) and not any(wrapper.has_leaf_labels for wrapper in wrappers_in(dataset)):
            raise ClassMatchError(
                "Every training class is an inner node of the tree, so no leaf would be learnt. CustomDataset "
                "takes only the top folders for classes: read nested ones with NestedFolderDataset."
            )
        if self.tree_head is not None:
            self.tree_head.labels_per_image = labels_per_image(self.classifier, dataset)
        elif self.tree is not None:
            self._check_flat_training(runner, self._trained_on, self.tree)
        if isinstance(self.tree_head, LevelHead) and self.tree_head.class_weights is not None:
            # A loader that was passed ready-made shows no config, and may hold a wrapper of the user's too.
            may_follow_tree = bool(self._training_wrappers) or "train_dataloader" not in runner.cfg
            self.tree_head.class_weights.match(dataset, may_follow_tree)
        if runner._val_loop is not None:
            # Now, rather than after an epoch of training.
            self._bind_metrics(runner.val_loop, self.tree)

    def before_val(self, runner: Runner) -> None:
        self._require_loaded()
        self._bind_metrics(runner.val_loop, self.tree or self._stored.tree)

    def before_val_epoch(self, runner: Runner) -> None:
        # Each rank has its own BatchNorm statistics, and the checkpoint gets the first rank's.
        for module in self.classifier.modules():
            if runner.distributed and isinstance(module, _BatchNorm):
                for statistic in module.buffers():
                    broadcast(statistic)

    def before_test(self, runner: Runner) -> None:
        self._require_loaded()
        fitted_tree = prepare_fallback(runner, self.classifier, self._stored_config)
        # A flat head may be judged by any tree, but the user should know that it is another.
        difference = self._stored.tree.difference(self.tree) if self._stored.tree and self.tree else ""
        if difference:
            runner.logger.warning(f"The tree is not the one the checkpoint was trained with: {difference}.")
        tree = fitted_tree or self.tree or self._stored.tree
        self._bind_metrics(runner.test_loop, tree)
        if runner.cfg.get("decision_rule"):
            _, outputs = self.meanings(runner.test_loop.dataloader.dataset)
            self._decision = Decision(runner.cfg.decision_rule, tree, outputs).attach(self.classifier)
            runner.logger.info(f"Leaves are ranked by {self._decision}.")

    def after_test(self, runner: Runner) -> None:
        if self._decision is not None:
            self._decision.detach()

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        # FlexibleRunner saves DDP's wrapper, under whose prefix the head's tree would not be found.
        consume_prefix_in_state_dict_if_present(checkpoint["state_dict"], "module.")
        if self.tree_head is None and self.tree is not None and self._trained_on is not None:
            checkpoint["meta"][META_KEY] = outputs_record(self.tree, self._trained_on.leaves_in(self.tree))

    def _require_loaded(self) -> None:
        problem = self._load_record.problem(self.classifier)
        if problem:
            raise CheckpointError(
                f"The checkpoint does not fit the model: {problem}. Use the config and the tree it was trained "
                "with; `bilt-mm test --stored-tree` takes the tree from the checkpoint."
            )

    def _bind_metrics(self, loop: Any, tree: Hierarchy | None) -> None:
        metrics = [m for m in loop.evaluator.metrics if isinstance(m, TreeMetric) and m not in self._bound]
        if metrics or self.tree_head is not None:
            dataset = loop.dataloader.dataset
            labels = self._checked_labels(dataset)
            for metric in metrics:
                metric.bind(tree, labels, *self._outputs(dataset, labels))
            self._bound.update(metrics)
        stock = [m for m in loop.evaluator.metrics if is_stock_metric(m)]
        if stock and self.tree_head is None and tree is not None:
            labels, outputs = self.meanings(loop.dataloader.dataset)
            if any(label != leaf for label, leaf in zip(labels.nodes_in(tree), outputs.leaves_in(tree), strict=False)):
                raise ClassMatchError(
                    f"{type(stock[0]).__name__} compares labels by number, and this data set numbers its classes "
                    "otherwise than the model's training set. Use LCAMetric alone, or wrap every split in a "
                    "HierarchicalDataset and train on that."
                )

    def _outputs(self, dataset: Any, labels: Labels) -> tuple[Labels, bool]:
        """What the model's outputs mean, and whether that is known from its training."""
        if self.tree_head is not None:
            tree = self.tree_head.hierarchy
            return Labels(tuple(tree.classes), tree=tree, nodes=range(tree.num_classes)), True
        if self._trained_on is not None:
            return self._trained_on, True
        if self._stored.tree is not None:
            return self._stored, True
        # A stock checkpoint. A data set with the same classes may know more of them: folders, a class_map.
        source = wrappers_in(dataset)[-1].source_labels if wrappers_in(dataset) else labels
        if self._stored.names is None and self._training_wrappers:
            # Bare weights, of a config whose training numbers the classes as its tree does.
            tree = as_hierarchy(self._training_wrappers[0]["hierarchy"])
            source = Labels(tuple(tree.classes), tree=tree, nodes=range(tree.num_classes))
        if self._stored.names is None and not self._has_warned:
            whose = "the leaves of the training set's tree" if self._training_wrappers else "the data set's classes"
            message = f"The checkpoint does not name its classes, so its outputs are taken to be {whose}, in order."
            print_log(message, logger="current", level=logging.WARNING)
            self._has_warned = True
        if self._stored.names in (None, source.names):
            return source, self._stored.names is not None
        return self._stored, True

    def _checked_labels(self, dataset: Any) -> Labels:
        labels = Labels.of_dataset(dataset)
        if self.tree_head is None:
            return labels
        tree = self.tree_head.hierarchy
        if labels.tree is not None and labels.tree != tree:
            raise ClassMatchError(
                f"The data set's tree is not the head's: {tree.difference(labels.tree)}. Give both the same."
            )
        # A DataLoader that was passed ready-made could not be wrapped.
        if labels.tree is None and any(label != node for label, node in enumerate(labels.nodes_in(tree))):
            raise ClassMatchError(
                "The data set numbers its classes otherwise than the head's tree. Wrap it in a HierarchicalDataset."
            )
        self.tree_head.labels_are_matched = True
        if has_inner_labels(dataset):
            self._set_one_hot_width(tree.num_nodes)
        return labels

    def _check_flat_training(self, runner: Runner, outputs: Labels, tree: Hierarchy) -> None:
        needed = len(outputs.leaves_in(tree))
        width = getattr(getattr(self.classifier, "head", None), "num_classes", needed)
        if width < needed:
            raise ClassMatchError(f"The head has num_classes={width}, but the labels need {needed}. Set it so.")
        if runner._resume and self._stored.tree and self._stored.leaves_in(tree) != outputs.leaves_in(tree):
            raise CheckpointError("Training cannot resume: the data set's classes are no longer the checkpoint's.")

    def _set_one_hot_width(self, width: int) -> None:
        # Stock configs take it from their data set, and Mixup needs it to cover every label.
        preprocessor = getattr(self.classifier, "data_preprocessor", None)
        if preprocessor is not None and hasattr(preprocessor, "num_classes"):
            preprocessor.num_classes = width
