"""A classifier for every level, each trained by cross-entropy."""

from typing import Any

import torch
import torch.nn.functional as F
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from bilt_mm.errors import InputError
from bilt_mm.hierarchy import HierarchySpec
from bilt_mm.models.heads.level_head import Features, LevelHead, Targets, precise


@MODELS.register_module()
class ParallelHead(LevelHead):
    """z^h = Linear_h(f) and L = Σ_h CE(z^h, y^h): the heads whose easy coarse levels BiLT says take over f.

    Args:
        in_channels: The width of the features.
        hierarchy: The tree.
        **options: ``num_classes`` and ``init_cfg``.
    """

    def __init__(self, in_channels: int, hierarchy: HierarchySpec, **options: Any) -> None:
        super().__init__(in_channels, hierarchy, **options)
        widths = [view.shape[1] for view in self._views(torch.empty(0, in_channels))]
        self.classifiers = nn.ModuleList(map(nn.Linear, widths, self.level_sizes))

    def forward(self, feats: Features) -> Tensor:
        return self.classifiers[-1](self._views(self.pre_logits(feats))[-1])

    def level_logits(self, feats: Features) -> list[Tensor]:
        """Each level's logits (B, C_h), coarse to fine."""
        return [layer(view) for layer, view in zip(self.classifiers, self._views(self.pre_logits(feats)), strict=True)]

    def loss(self, feats: Features, data_samples: Targets) -> dict[str, Tensor]:
        logits = self.level_logits(feats)
        dtype = precise(logits[-1].dtype)
        levels = zip(logits, self.level_weights(data_samples, dtype), strict=True)
        return {f"loss_level_{h}": F.cross_entropy(z.to(dtype), target) for h, (z, target) in enumerate(levels, 1)}

    def _views(self, feature: Tensor) -> list[Tensor]:
        """What each level's classifier reads."""
        return [feature] * len(self.level_sizes)


@MODELS.register_module()
class FlamingoHead(ParallelHead):
    """Flamingo (Chang, Pang, Zheng, Ma, Song and Guo, CVPR 2021), behind a :class:`MaxPoolProjectionNeck`.

    The features are cut into H slices, as equal as they can be, and z^h = Linear_h(f_h, sg(f_{h+1}), …, sg(f_H)):
    a level reads the finer slices, but trains only its own. Arguments as for :class:`ParallelHead`.
    """

    def _views(self, feature: Tensor) -> list[Tensor]:
        depth = len(self.level_sizes)
        if self.in_channels < depth:
            raise InputError(f"FlamingoHead cannot cut {self.in_channels} features into {depth} levels' slices.")
        slices = feature.tensor_split(depth, dim=1)
        return [torch.cat([own, *(finer.detach() for finer in slices[h:])], dim=1) for h, own in enumerate(slices, 1)]
