"""What all post-processors share: goals, calibration, prediction and storage."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from bilt_mm.calibration.decider import Answers, Decider, Rule
from bilt_mm.calibration.estimator import Estimator, Summary
from bilt_mm.calibration.inputs import (
    Array,
    Columns,
    LabelArray,
    checked_goal,
    checked_indices,
    checked_logits,
    warn_of_probabilities,
)
from bilt_mm.calibration.seen import PREFIX, Seen
from bilt_mm.errors import CalibrationError
from bilt_mm.functional.cautions import climbing_cautions
from bilt_mm.functional.conformal import conformal_caution, conformal_scores, samples_needed
from bilt_mm.functional.fallback_scores import is_correct
from bilt_mm.hierarchy import ClassKey, HierarchySpec, as_hierarchy
from bilt_mm.stored_state import current_version, upgraded

FORMAT_VERSION = current_version("post-processor")
CHUNK_NUMBERS = 2**21
"""Samples are worked on in chunks of about this many numbers."""

Self = TypeVar("Self", bound="PostProcessor")


class PostProcessor:
    """Answers with the most specific node of a tree that meets a goal.

    A method that learns is fitted twice, so that the goal can change later: on all samples, for a
    ``confidence``; and on a random half, for a ``target_accuracy``, which the other half calibrates.

    Args:
        hierarchy: The tree. The logits' columns follow its class order, unless :meth:`fit` is told their names.
        confidence: Climb from the starting leaf until the posterior reaches this. 0.9 if no goal is given.
        target_accuracy: Instead, be correct this often, on average over calibration sets.
        delta: With ``target_accuracy``: reach it for all but this share of calibration sets.

    Attributes:
        seen: The samples that it was fitted on; None if it was given only their summaries.
    """

    _kinds: ClassVar[dict[str, type[PostProcessor]]] = {}
    default_goal: ClassVar[Mapping[str, float]] = {"confidence": 0.9}
    target_rule: ClassVar[Rule] = climbing_cautions
    """The rule whose caution is calibrated for a target accuracy."""

    def __init_subclass__(cls) -> None:
        cls._kinds[cls.__name__] = cls

    def __init__(
        self,
        hierarchy: HierarchySpec,
        confidence: float | None = None,
        target_accuracy: float | None = None,
        delta: float | None = None,
    ) -> None:
        self.hierarchy = as_hierarchy(hierarchy)
        self.seen: Seen | None = None
        self._columns = Columns(self.hierarchy, None)
        self._summarizer = self._new_estimator()
        self._estimators = nn.ModuleDict()
        self._scores = torch.empty(0)
        self.set_goal(confidence, target_accuracy, delta)

    @property
    def options(self) -> dict[str, Any]:
        """The constructor's arguments, other than the tree and the goal."""
        return {}

    @property
    def goal(self) -> dict[str, float]:
        """Those of ``confidence``, ``target_accuracy`` and ``delta`` that are set."""
        return dict(self._goal)

    @property
    def classes(self) -> list[ClassKey] | None:
        """The names of the logits' columns, if :meth:`fit` was given them."""
        return self._columns.classes

    @property
    def fitted(self) -> bool:
        """Whether :meth:`predict` can be called."""
        return len(self._estimators) > 0

    def set_goal(
        self: Self,
        confidence: float | None = None,
        target_accuracy: float | None = None,
        delta: float | None = None,
    ) -> Self:
        """Replace the goal, as the constructor reads it. Nothing needs fitting again."""
        goal = checked_goal(confidence, target_accuracy, delta) or dict(self.default_goal)
        if "confidence" in goal and "confidence" not in self.default_goal:
            raise CalibrationError(f"{type(self).__name__} has no confidence threshold: give target_accuracy instead.")
        self._goal = goal
        if self.fitted:
            self._decider = self._new_decider()
        return self

    def fit(
        self: Self,
        logits: Array,
        labels: LabelArray,
        start: Array | None = None,
        classes: Sequence[ClassKey] | None = None,
    ) -> Self:
        """Fit on samples that the classifier was not trained on.

        Args:
            logits: Shape (N, K). −inf is allowed.
            labels: Shape (N,): each sample's true column, or the name of its node.
            start: Shape (N,): the columns that the classifier decides on; by default the argmax of the logits.
            classes: The name of each column, here and in later calls. By default they are the tree's leaves in order.
        """
        warn_of_probabilities(logits)
        columns = Columns(self.hierarchy, classes)
        logits, start = self._in_tree(columns, logits, start)
        self.fit_summaries(self.observe(logits, columns.nodes("labels", labels, len(logits)), start))
        self._columns = columns
        return self

    def observe(self, logits: Tensor, labels: Tensor, start: Tensor) -> Summary:
        """:meth:`summarize`, with what :attr:`seen` keeps."""
        return self.summarize(logits, labels, start) | Seen.of(logits, labels, start).as_summary()

    def summarize(self, logits: Array, labels: Array, start: Array | None = None) -> Summary:
        """Reduce samples to what fitting needs: CPU tensors with a row for each, to concatenate at will.

        Args:
            logits: Shape (N, K). −inf is allowed.
            labels: Shape (N,): the true nodes.
            start: Shape (N,): the classifier's own decisions; by default the argmax of the logits.
        """
        logits, start = checked_logits(self.hierarchy, logits, start)
        labels = checked_indices("labels", labels, len(logits), self.hierarchy.num_nodes)
        summarizer = self._summarizer.to(logits.device)
        summary: Summary = {}
        for rows in self._chunks(len(logits)):
            for name, part in summarizer.summarize(logits[rows], start[rows]).items():
                if name not in summary:
                    summary[name] = torch.empty(len(logits), *part.shape[1:], dtype=part.dtype)
                summary[name][rows] = part
        return {**summary, "labels": labels.to("cpu", copy=True)}

    def fit_summaries(self: Self, summaries: Mapping[str, Tensor]) -> Self:
        """Fit on the concatenated results of :meth:`summarize`."""
        kept = {name.removeprefix(PREFIX): values for name, values in summaries.items() if name.startswith(PREFIX)}
        summaries = {name: values for name, values in summaries.items() if not name.startswith(PREFIX)}
        with torch.inference_mode(False), torch.no_grad():
            rows = self._usable_rows(summaries["labels"])
            # Calibration sets are often sorted by class. A private generator leaves the global one alone.
            rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
            held = len(rows) // 2 if self._summarizer.learns else 0
            estimators = {
                "confidence": self._fitted_estimator(summaries, rows),
                "target_accuracy": self._fitted_estimator(summaries, rows[:held]),
            }
            self._scores = self._conformal_scores(estimators["target_accuracy"], summaries, rows[held:])
        self._estimators, self.seen = nn.ModuleDict(estimators), Seen(**kept) if kept else None
        return self.set_goal(**self._goal)

    def predict(self, logits: Array, start: Array | None = None) -> Answers:
        """Answer for logits (N, K), on their device. ``start`` is as in :meth:`fit`."""
        warn_of_probabilities(logits)
        return self.answer(*self._in_tree(self._columns, logits, start))

    def answer(self, logits: Tensor, start: Tensor) -> Answers:
        """The same for logits and starting leaves in the tree's order, whatever ``classes`` says."""
        self._require_fitted()
        logits, start = checked_logits(self.hierarchy, logits, start)
        decider = self._decider.to(logits.device)
        parts = [decider.answers(logits[rows], start[rows]) for rows in self._chunks(len(logits))]
        return Answers(*map(torch.cat, zip(*parts, strict=True)))

    def as_module(self) -> nn.Module:
        """A copy of what :meth:`predict` runs, on the CPU and fit for ONNX. It does not check its input.

        It maps ``(logits, start)`` to ``(node, confidence, path_nodes, path_confidence)``.
        """
        self._require_fitted()
        decider = copy.deepcopy(self._decider).cpu().eval()
        decider.columns = self._columns.leaves
        return decider

    def state(self) -> dict[str, Any]:
        """Everything, as plain data and tensors that ``torch.load(weights_only=True)`` accepts."""
        tensors = {**self._estimators.state_dict(), "scores": self._scores} if self.fitted else {}
        return {
            "format_version": FORMAT_VERSION,
            "classes": self.classes,
            "seen": self.seen and dict(vars(self.seen)),
            "type": type(self).__name__,
            "options": self.options,
            "goal": self.goal,
            "hierarchy": self.hierarchy.to_dict(),
            "tensors": {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()},
        }

    @staticmethod
    def from_state(state: Mapping[str, Any]) -> PostProcessor:
        """The post-processor that :meth:`state` stored."""
        state = upgraded("post-processor", state, CalibrationError)
        kind = PostProcessor._kinds.get(str(state.get("type")))
        if kind is None:
            raise CalibrationError(f"{state.get('type')!r} is not a registered post-processor.")
        try:
            restored = kind(state["hierarchy"], **state["goal"], **state["options"])
            restored._columns = Columns(restored.hierarchy, state["classes"])
            restored.seen = state["seen"] and Seen(**{name: values.cpu() for name, values in state["seen"].items()})
            if tensors := {name: tensor.cpu() for name, tensor in state["tensors"].items()}:
                restored._scores = tensors.pop("scores")
                for goal in ("confidence", "target_accuracy"):
                    restored._estimators[goal] = restored._new_estimator()
                restored._estimators.load_state_dict(tensors)
        except (AttributeError, KeyError, TypeError, RuntimeError) as error:
            raise CalibrationError(f"The stored post-processor is damaged: {error!r}") from error
        return restored.set_goal(**restored.goal)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in (self.goal | self.options).items())
        return f"{type(self).__name__}({self.hierarchy}, {settings})"

    def _in_tree(self, columns: Columns, logits: Array, start: Array | None) -> tuple[Tensor, Tensor]:
        logits = columns.in_tree_order(logits)
        if start is not None and columns.classes:
            start = columns.nodes("start", start, len(logits))
        return checked_logits(self.hierarchy, logits, start)

    def _new_estimator(self) -> Estimator:
        raise NotImplementedError

    def _fitted_estimator(self, summaries: Mapping[str, Tensor], rows: Tensor) -> Estimator:
        estimator = self._new_estimator()
        if estimator.learns and len(rows):
            summary = {name: values[rows] for name, values in summaries.items()}
            estimator.fit(summary, summary["labels"])
        return estimator

    def _conformal_scores(self, estimator: Estimator, summaries: Mapping[str, Tensor], rows: Tensor) -> Tensor:
        cautions, correct = [], []
        for chunk in self._chunks(len(rows)):
            summary = {name: values[rows[chunk]] for name, values in summaries.items()}
            nodes, posteriors = estimator.estimate(summary)
            cautions.append(type(self).target_rule(posteriors, estimator.rings.specificity[nodes]))
            correct.append(is_correct(self.hierarchy, nodes, summary["labels"][:, None]))
        return conformal_scores(torch.cat(cautions), torch.cat(correct))

    def _new_decider(self) -> Decider:
        estimator = self._estimators["confidence" if "confidence" in self._goal else "target_accuracy"]
        assert isinstance(estimator, Estimator)
        if "confidence" in self._goal:
            return Decider(estimator, climbing_cautions, torch.tensor(self._goal["confidence"]).float())
        target, delta = self._goal["target_accuracy"], self._goal.get("delta")
        caution = conformal_caution(self._scores, target, delta)
        if caution == torch.inf:
            needed = samples_needed(target, delta)
            warnings.warn(
                f"The calibration set is too small for {self._goal}, so every answer is withdrawn to the "
                f"root. It takes at least {2 * needed - 1 if estimator.learns else needed:,} samples.",
                stacklevel=3,
            )
        return Decider(estimator, type(self).target_rule, caution)

    def _usable_rows(self, labels: Tensor) -> Tensor:
        leaves = self.hierarchy.num_classes
        rows = (labels < leaves).nonzero()[:, 0]
        if not len(rows):
            raise CalibrationError("There is nothing to fit on: no sample is labelled with a leaf.")
        if len(rows) < len(labels):
            warnings.warn(
                f"{len(labels) - len(rows):,} of {len(labels):,} calibration samples are labelled with an "
                "inner node, and are left out.",
                stacklevel=3,
            )
        absent = (torch.bincount(labels[rows], minlength=leaves) == 0).nonzero()[:, 0]
        if len(absent):
            warnings.warn(
                f"{len(absent):,} of {leaves:,} classes are absent from the calibration set, such as "
                f"{self.hierarchy.names[int(absent[0])]!r}. The goal holds only for data like that set.",
                stacklevel=3,
            )
        return rows

    def _chunks(self, samples: int) -> list[slice]:
        size = max(1, CHUNK_NUMBERS // self._summarizer.row_cost)
        return [slice(first, first + size) for first in range(0, max(samples, 1), size)]

    def _require_fitted(self) -> None:
        if not self.fitted:
            raise CalibrationError(
                f"This {type(self).__name__} is not fitted. Call fit(logits, labels), or run "
                "`bilt-mm calibrate CONFIG CHECKPOINT`."
            )
