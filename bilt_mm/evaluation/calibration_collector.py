"""Gathering, over batches and ranks, what a post-processor is fitted on."""

from typing import Any

import numpy as np
import torch
from torch import nn

from bilt_mm.calibration import PostProcessor
from bilt_mm.calibration.seen import class_numbers
from bilt_mm.calibration.stored import Calibration, weights_fingerprint
from bilt_mm.evaluation.tree_metric import Samples, TreeMetric


class CalibrationCollector(TreeMetric):
    """Keeps what the post-processor needs of each sample, and gathers them on the first rank."""

    default_prefix = "calibration"

    def __init__(self, post_processor: PostProcessor, classifier: nn.Module, tta: bool) -> None:
        super().__init__(post_processor.hierarchy)
        self.post_processor, self.classifier, self.tta = post_processor, classifier, tta
        self._summaries: dict[str, torch.Tensor] | None = None
        self._calibration: Calibration | None = None

    def process(self, data_batch: Any, data_samples: Samples) -> None:
        logits, start = self.decided(data_samples)
        outside = class_numbers([sample.get("gt_unseen") for sample in data_samples])
        summary = self.post_processor.observe(logits, self.true_nodes(data_samples), start, outside)
        # A row of a tensor would take its whole batch along when it is pickled for another rank.
        columns = {name: values.numpy() for name, values in summary.items()}
        self.results.extend({name: rows[index] for name, rows in columns.items()} for index in range(len(logits)))

    def compute_metrics(self, results: list[dict[str, np.ndarray]]) -> dict[str, float]:
        self._summaries = {name: torch.from_numpy(np.stack([row[name] for row in results])) for name in results[0]}
        return {"samples": len(results)}

    @property
    def calibration(self) -> Calibration | None:
        """On the first rank, the result. It is fitted here, and not while the other ranks wait for the metrics."""
        if self._summaries is not None:
            self.post_processor.fit_summaries(self._summaries)
            assert self._output_leaves is not None
            fingerprint = weights_fingerprint(self.classifier)
            self._calibration = Calibration(self.post_processor, self._output_leaves, fingerprint, self.tta)
            self._summaries = None
        return self._calibration
