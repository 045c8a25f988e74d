"""What is done with a call's pictures taken together: adapting to their mix, and noticing that they are unusual."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch
from mmpretrain.structures import DataSample
from torch import Tensor

from bilt_mm.calibration.answering import decide, outputs_of
from bilt_mm.calibration.drift import drift_warning, signs_of
from bilt_mm.calibration.mix import evenly
from bilt_mm.calibration.stored import CALIBRATE_COMMAND, Calibration
from bilt_mm.errors import CalibrationError
from bilt_mm.inference.console import tell, warn
from bilt_mm.inference.trained import TrainedModel
from bilt_mm.messages import printable

Batch = list[DataSample]
_COMMONEST_NAMED = 3


def for_a_place(trained: TrainedModel, option: str) -> Calibration:
    """The calibration that ``option`` is to move to a place, or an error if there is none."""
    if trained.calibration is None:
        raise CalibrationError(f"{option} needs a calibrated model. Run {CALIBRATE_COMMAND}.")
    if trained.decision is not None:
        warn(f"{option} ranks the leaves by their probabilities at the place, and not by {trained.decision}.")
    return trained.calibration


def watched(batches: Iterable[Batch], calibration: Calibration | None, is_adapted: bool = False) -> Iterator[Batch]:
    """The batches, and after the last a warning if they are unlike the calibration's pictures."""
    signs = []
    for batch in batches:
        if calibration is not None:
            signs.append(signs_of(_logits(batch, calibration)))
        yield batch
    if calibration is not None and signs:
        post = calibration.post_processor
        if message := drift_warning(post, torch.cat(signs), is_adapted or post.shift is not None):
            warn(message)


def adapted(batches: Iterable[Batch], calibration: Calibration, total: int) -> Iterator[Batch]:
    """The batches of about ``total`` samples, answered anew for their own mix. They wait in a temporary file."""
    post, count, parts = calibration.post_processor, 0, []
    wanted = torch.zeros(total + 1, dtype=torch.bool)
    wanted[evenly(torch.arange(total), post.hierarchy.num_classes)] = True
    with tempfile.TemporaryFile() as spool:
        for batch in batches:
            parts.append(_logits(batch, calibration).cpu()[wanted[count : count + len(batch)]])
            count += len(batch)
            # Through NumPy, since each row of a tensor would take the whole batch along.
            pickle.dump([sample.to("cpu").numpy() for sample in batch], spool)
        if not parts:
            return
        moved = post.adapt_in_tree_order(torch.cat(parts))
        if moved.shift is post.shift or moved.shift is None:
            tell("These pictures give no clear sign of another mix of classes, so the answers are as without adapting.")
        else:
            risen = moved.shift.topk(min(_COMMONEST_NAMED, int((moved.shift > 0).sum()))).indices.tolist()
            names = ", ".join(printable(post.hierarchy.names[leaf]) for leaf in risen)
            tell(f"The answers are adapted to these {count:,} pictures, in which {names} are commoner.")
        spool.seek(0)
        for _ in parts:
            batch = [sample.to_tensor() for sample in pickle.load(spool)]
            replace(calibration, post_processor=moved).annotate(batch)
            yield batch


def _logits(batch: Batch, calibration: Calibration) -> Tensor:
    return decide(
        *outputs_of(batch), calibration.output_leaves, calibration.post_processor.hierarchy.num_classes
    ).logits
