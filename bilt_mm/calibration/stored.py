"""A fitted post-processor, tied to the weights whose logits it was fitted on."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from bilt_mm.calibration import PostProcessor
from bilt_mm.calibration.answering import Answerer, decide, outputs_of
from bilt_mm.errors import CalibrationError
from bilt_mm.stored_state import current_version, upgraded, versioned

FORMAT_VERSION = current_version("calibration")
LOGITS_KEY = "bilt_mm_logits_calibration"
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

    @property
    def answerer(self) -> Answerer:
        """Gives the trusted answers."""
        post = self.post_processor
        return Answerer(post.hierarchy, self.output_leaves, post.answer, True, post.shift)

    def annotate(self, samples: Sequence[Any]) -> None:
        """Add the trusted answer to DataSamples that have ``pred_logits``."""
        self.answerer.annotate(samples)


def post_processor_inputs(
    samples: Sequence[Any], output_leaves: Tensor, num_leaves: int
) -> tuple[Tensor, Tensor | None]:
    """:func:`bilt_mm.calibration.answering.decide` for DataSamples."""
    return decide(*outputs_of(samples), output_leaves, num_leaves)


def weights_fingerprint(model: nn.Module) -> str:
    """The SHA-256 of a model's floating-point state, on whichever device it is."""
    digest = hashlib.sha256()
    for _, tensor in sorted(model.state_dict().items()):
        if isinstance(tensor, Tensor) and tensor.is_floating_point():
            digest.update(tensor.detach().cpu().float().numpy().tobytes())
    return digest.hexdigest()
