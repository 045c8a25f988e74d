"""Deciding after the views are averaged.

MMPretrain's TTA model averages ``pred_score`` alone; ``pred_label`` and every other field stay those of the
first view, which is the flipped one. Ours takes its name, so that ``--tta`` finds it in any launcher.
"""

import torch
from mmpretrain.models import AverageClsScoreTTA as StockTTA
from mmpretrain.registry import MODELS
from mmpretrain.structures import DataSample

from bilt_mm.models.fallback import average_logits, calibration_of


@MODELS.register_module(force=True)
class AverageClsScoreTTA(StockTTA):
    """Averages the probabilities over the views, then makes BiLT's decision and the fall-back's.

    Attributes:
        decides_after_averaging: Set in our runs. Otherwise a stock model's ``pred_label`` stays as MMPretrain has it.
    """

    decides_after_averaging = False

    def merge_preds(self, data_samples_list: list[list[DataSample]]) -> list[DataSample]:
        merged = super().merge_preds(data_samples_list)
        for sample, views in zip(merged, data_samples_list, strict=True):
            if "pred_rank_score" in sample:
                # The scores are linear in the probabilities, so their mean is the score of the mean.
                sample.pred_rank_score = torch.stack([view.pred_rank_score for view in views]).mean(dim=0)
            if "pred_logits" in sample:
                sample.pred_logits = average_logits([view.pred_logits for view in views])
            if self.decides_after_averaging or "pred_rank_score" in sample or "pred_logits" in sample:
                sample.set_pred_label(sample.get("pred_rank_score", sample.pred_score).argmax(dim=0, keepdim=True))
        calibration = calibration_of(self.module)
        if calibration:
            calibration.annotate(merged)
        return merged
