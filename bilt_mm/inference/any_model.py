"""Answers for the saved logits of anyone's model, from a calibration that has no network."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from mmpretrain.structures import DataSample

from bilt_mm.calibration import PostProcessor
from bilt_mm.calibration.saved_logits import SavedLogits
from bilt_mm.calibration.stored import LOGITS_KEY, Calibration
from bilt_mm.engine.checkpoints import read_checkpoint
from bilt_mm.errors import CalibrationError
from bilt_mm.files import save_tensors
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.inference.results import Result, ResultMaker
from bilt_mm.inference.site import Batch, adapted, watched
from bilt_mm.stored_state import upgraded, versioned

_BATCH_SIZE = 256


@dataclass
class LogitsModel:
    """A post-processor for logits in its tree's order.

    Attributes:
        calibration: It, as a checkpoint would hold it.
        taxonomy: The tree that its own was cut from.
        classes: The names of the columns that it was fitted on, which serve for a later file that names none.
    """

    calibration: Calibration
    taxonomy: Hierarchy
    classes: list[str] | None

    def __post_init__(self) -> None:
        self.tree, self.output_leaves = self.calibration.post_processor.hierarchy, self.calibration.output_leaves

    @classmethod
    def of(cls, post: PostProcessor, taxonomy: Hierarchy, classes: list[str] | None) -> "LogitsModel":
        """From a fitted post-processor."""
        return cls(Calibration(post, torch.arange(post.hierarchy.num_classes), "", False), taxonomy, classes)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "LogitsModel":
        """From the file that :meth:`save` wrote."""
        stored = read_checkpoint(os.path.abspath(path))["state_dict"].get(LOGITS_KEY)
        if stored is None:
            raise CalibrationError(f"{path} was not made for saved logits. Run `bilt-mm calibrate TREE LOGITS`.")
        state = upgraded("logits calibration", stored, CalibrationError)
        return cls.of(PostProcessor.from_state(state["post"]), Hierarchy.from_dict(state["taxonomy"]), state["classes"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it, as plain data and tensors."""
        post, taxonomy = self.calibration.post_processor.state(), self.taxonomy.to_dict()
        save_tensors(
            {LOGITS_KEY: versioned("logits calibration", post=post, taxonomy=taxonomy, classes=self.classes)}, path
        )

    def read(self, path: str | os.PathLike[str], classes: str | None = None) -> SavedLogits:
        """A file of this model's logits."""
        saved = SavedLogits.read(path, "test", classes)
        saved.classes = saved.classes or self.classes
        if lacking := sorted(set(self.tree.classes) - set(saved.tree_of(self.tree).classes)):
            raise CalibrationError(f"{path} has no column for {lacking[0]!r}, which the calibration's model had.")
        return saved

    def batches(self, saved: SavedLogits) -> Iterator[Batch]:
        """Its rows as the samples that a calibrated classifier would give."""
        logits, start = saved.decided(self.tree)
        for first in range(0, len(logits), _BATCH_SIZE):
            rows = slice(first, first + _BATCH_SIZE)
            probabilities, batch = logits[rows].softmax(dim=1), []
            scores = logits[rows].scatter(1, start[rows, None], torch.inf)
            for file, own, probability, score in zip(
                saved.files[rows], logits[rows], probabilities, scores, strict=True
            ):
                fields = dict(pred_logits=own, pred_score=probability, pred_rank_score=score)
                batch.append(DataSample(metainfo=dict(img_path=file), **fields))
            self.calibration.annotate(batch)
            yield batch

    def stream(self, files: Sequence[SavedLogits], adapt: bool = False, top: int = 0) -> Iterator[Result]:
        """The result of each row."""
        batches: Iterator[Batch] = (batch for saved in files for batch in self.batches(saved))
        if adapt:
            batches = adapted(batches, self.calibration, sum(len(saved.files) for saved in files))
        results_of = ResultMaker(self, top)
        return (result for batch in watched(batches, self.calibration, adapt) for result in results_of(batch))
