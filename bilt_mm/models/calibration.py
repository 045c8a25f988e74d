"""A fitted post-processor, tied to the weights whose logits it was fitted on."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from mmpretrain.structures import DataSample
from torch import Tensor, nn

from bilt_mm.errors import CalibrationError
from bilt_mm.functional.columns import to_tree_order
from bilt_mm.models.post_processors import PostProcessor
from bilt_mm.stored_state import current_version, upgraded, versioned

FORMAT_VERSION = current_version("calibration")
CALIBRATION_KEY = "bilt_mm_calibration"
"""Its key in a checkpoint's ``state_dict``, so that it reaches the model through any loader."""
CALIBRATE_COMMAND = "`bilt-mm calibrate CONFIG CHECKPOINT` (or tools/calibrate.py)"


@dataclass
class Calibration:
    """What ``bilt-mm calibrate`` adds to a checkpoint.

    Attributes:
        post_processor: The fitted post-processor.
        output_leaves: The leaf of each of the model's outputs, or −1 for none.
        fingerprint: That of the weights; see :func:`weights_fingerprint`.
        tta: Whether the logits were averaged over views.
    """

    post_processor: PostProcessor
    output_leaves: Tensor
    fingerprint: str
    tta: bool

    def pack(self) -> Tensor:
        """As one tensor of bytes, since a ``state_dict`` should hold nothing else."""
        state = versioned("calibration", **{**vars(self), "post_processor": self.post_processor.state()})
        buffer = io.BytesIO()
        torch.save(state, buffer)
        return torch.frombuffer(bytearray(buffer.getvalue()), dtype=torch.uint8)

    @classmethod
    def unpack(cls, packed: Tensor) -> Calibration:
        """The inverse of :meth:`pack`."""
        state = torch.load(io.BytesIO(packed.cpu().numpy().tobytes()), weights_only=True)
        state = upgraded("calibration", state, CalibrationError)
        return cls(**{**state, "post_processor": PostProcessor.from_state(state["post_processor"])})

    def annotate(self, samples: Sequence[DataSample]) -> None:
        """Add the trusted answer to samples that have ``pred_logits``. docs/calibration.md lists the fields."""
        tree = self.post_processor.hierarchy
        answers = self.post_processor.predict(*post_processor_inputs(samples, self.output_leaves, tree.num_classes))
        columns = (answers.node, answers.confidence, answers.path_nodes, answers.path_confidence)
        rows = zip(
            *(column.tolist() for column in columns),
            answers.curve_nodes.cpu(),
            answers.curve_cautions.cpu(),
            strict=True,
        )
        for sample, (node, confidence, nodes, confidences, curve_nodes, cautions) in zip(samples, rows, strict=True):
            # A shallow leaf is repeated on its way up.
            steps = dict(zip(nodes, confidences, strict=True))
            sample.set_data(
                dict(
                    pred_node=node,
                    pred_name=tree.names[node],
                    pred_path=tree.path(node),
                    pred_confidence=confidence,
                    pred_step_nodes=list(steps),
                    pred_step_names=[tree.names[step] for step in steps],
                    pred_step_confidences=list(steps.values()),
                    pred_curve_nodes=curve_nodes,
                    pred_curve_cautions=cautions,
                )
            )


def post_processor_inputs(
    samples: Sequence[Any], output_leaves: Tensor, num_leaves: int
) -> tuple[Tensor, Tensor | None]:
    """The logits in the tree's order, and the starting leaves if the model decides otherwise than by argmax.

    The samples are DataSamples, or the dicts that an evaluator makes of them.
    """
    logits = torch.stack([sample.get("pred_logits") for sample in samples]).detach()
    logits = to_tree_order(logits, output_leaves, num_leaves)
    if "pred_rank_score" not in samples[0]:
        return logits, None
    scores = torch.stack([sample.get("pred_rank_score") for sample in samples])
    return logits, to_tree_order(scores, output_leaves, num_leaves).argmax(dim=1)


def weights_fingerprint(model: nn.Module) -> str:
    """The SHA-256 of a model's floating-point state, on whichever device it is."""
    digest = hashlib.sha256()
    for _, tensor in sorted(model.state_dict().items()):
        if isinstance(tensor, Tensor) and tensor.is_floating_point():
            digest.update(tensor.detach().cpu().float().numpy().tobytes())
    return digest.hexdigest()
