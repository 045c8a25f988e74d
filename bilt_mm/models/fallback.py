"""Running a calibration behind any MMPretrain classifier."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from mmpretrain.structures import DataSample
from torch import Tensor, nn

from bilt_mm.calibration.stored import CALIBRATE_COMMAND, Calibration, weights_fingerprint
from bilt_mm.errors import CalibrationError


class Fallback:
    """Gives a classifier's predictions their ``pred_logits`` and, if calibrated, their trusted answer.

    It works through forward hooks, so the classifier keeps its class and the names of its weights.

    Attributes:
        calibration: The calibration in use, if any.
        answerer: What annotates the predictions, if anything.
    """

    def __init__(self, classifier: nn.Module, calibration: Calibration | None) -> None:
        self.calibration = calibration
        self.answerer = calibration.answerer if calibration else None
        self._verified = False
        self._head_output: Any = None
        self._handles = [classifier.register_forward_hook(self._after_classifier)]
        head = getattr(classifier, "head", None)
        if isinstance(head, nn.Module):
            self._handles.append(head.register_forward_hook(self._after_head))

    @classmethod
    def attach(cls, classifier: nn.Module, calibration: Calibration | None) -> Fallback:
        """Put a fall-back behind ``classifier``, in place of any earlier one."""
        cls.detach(classifier)
        vars(classifier)["_bilt_mm_fallback"] = fallback = cls(classifier, calibration)
        return fallback

    @staticmethod
    def detach(classifier: nn.Module) -> None:
        """Remove the classifier's fall-back, if it has one."""
        fallback = vars(classifier).pop("_bilt_mm_fallback", None)
        for handle in fallback._handles if fallback else ():
            handle.remove()

    def verify(self, classifier: nn.Module) -> None:
        """Refuse a calibration that was fitted for other weights."""
        if self.calibration and not self._verified:
            if weights_fingerprint(classifier) != self.calibration.fingerprint:
                raise CalibrationError(
                    f"The post-processor was fitted for other weights than the model has. Run {CALIBRATE_COMMAND}."
                )
            self._verified = True

    def _after_head(self, head: nn.Module, inputs: Any, output: Any) -> None:
        self._head_output = output.detach() if isinstance(output, Tensor) else None

    def _after_classifier(self, classifier: nn.Module, inputs: Any, output: Any) -> None:
        logits, self._head_output = self._head_output, None
        if classifier.training:
            self._verified = False
        if not (isinstance(output, list) and output and isinstance(output[0], DataSample)):
            return
        if logits is None or logits.shape != (len(output), len(output[0].pred_score)):
            # Classifiers that wrap timm or transformers have no head to listen to.
            scores = torch.stack([sample.pred_score for sample in output]).float()
            logits = scores.clamp_min(torch.finfo(scores.dtype).tiny).log()
        for sample, row in zip(output, logits.float(), strict=True):
            sample.set_field(row, "pred_logits")
        self.verify(classifier)
        if self.answerer:
            self.answerer.annotate(output)


def fallback_of(classifier: nn.Module) -> Fallback | None:
    """The fall-back behind a classifier."""
    return vars(classifier).get("_bilt_mm_fallback")


def calibration_of(classifier: nn.Module) -> Calibration | None:
    """The calibration that came with a classifier's checkpoint."""
    fallback = fallback_of(classifier)
    return fallback.calibration if fallback else None


def average_logits(views: Sequence[Tensor]) -> Tensor:
    """Logits whose softmax is the views' mean softmax, and whose logsumexp is the views' mean logsumexp."""
    logits = torch.stack(list(views))
    mean_log_probabilities = logits.log_softmax(dim=-1).logsumexp(dim=0).log_softmax(dim=-1)
    return mean_log_probabilities + logits.logsumexp(dim=-1, keepdim=True).mean(dim=0)
