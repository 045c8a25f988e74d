"""A validation set for data that comes without one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmpretrain.registry import DATASETS

from bilt_mm.datasets.wrapper import DatasetWrapper
from bilt_mm.errors import InputError


@DATASETS.register_module()
class HeldOutSplit(DatasetWrapper):
    """One side of a stratified split. Two wrappers that differ only in ``held_out`` share no sample.

    Every class keeps at least one image. Nest two splits for a third part.

    Args:
        dataset: The data set, or its config.
        held_out: True for the images held out, False for the rest.
        fraction: The share of each class to hold out, rounded to the nearest count and at least one image.
            0.1 unless ``per_class`` is given.
        per_class: Instead, the number of images of each class to hold out.
        seed: Chooses the images at random; None takes each class's last ones.
        pipeline: If given, it takes the place of the wrapped data set's.
    """

    def __init__(
        self,
        dataset: Any,
        held_out: bool,
        fraction: float | None = None,
        per_class: int | None = None,
        seed: int | None = 0,
        pipeline: Sequence[Any] | None = None,
    ) -> None:
        if fraction is not None and per_class is not None:
            raise InputError("HeldOutSplit takes fraction or per_class, not both: set the other to None.")
        share = 0.1 if fraction is None else fraction
        if not 0 < share < 1 or (per_class is not None and per_class < 1):
            raise InputError("HeldOutSplit needs a fraction between 0 and 1, or a per_class of 1 or more.")
        super().__init__(dataset, pipeline)

        labels = self.get_gt_labels()
        # NumPy guarantees RandomState's stream for all releases, so a stored split stays the same.
        order = self.indices if seed is None else np.random.RandomState(seed).permutation(len(labels))
        order = order[np.argsort(labels[order], kind="stable")]
        chosen = np.zeros(len(labels), dtype=bool)
        for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
            wanted = per_class or max(1, round(share * len(members)))
            chosen[members[max(1, len(members) - wanted) :]] = True
        if not chosen.any():
            raise InputError("HeldOutSplit has nothing to hold out: no class has more than one image.")
        self.indices = np.flatnonzero(chosen == held_out)
