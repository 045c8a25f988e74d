"""Letting a calibration or a test take images of classes that the tree lacks."""

import os
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

from bilt_mm.calibration.stored import CALIBRATION_KEY, Calibration
from bilt_mm.engine.checkpoints import Checkpoint
from bilt_mm.engine.lookup import sections
from bilt_mm.engine.wrapping import is_wrapper, wrappers_in
from bilt_mm.errors import InputError
from bilt_mm.hierarchy.spec import spec_file
from bilt_mm.hierarchy.unseen import unseen_warning

UNSEEN_KEY = "unseen_classes"
"""In a config: True takes such images, even if no post-processor allows for them."""


def admit_unseen(cfg: Config, checkpoint: Checkpoint) -> bool:
    """If the config or the checkpoint's calibration asks for that, let the test data set keep them."""
    packed = checkpoint.content["state_dict"].get(CALIBRATION_KEY)
    if not (cfg.get(UNSEEN_KEY) or (packed is not None and Calibration.unpack(packed).post_processor.unseen)):
        return False
    dataset = cfg.test_dataloader.dataset
    wrappers: list[Any] = [section for section in sections(dataset) if is_wrapper(section)]
    if any("unseen" in wrapper for wrapper in wrappers):
        return False
    specs = [section["hierarchy"] for section in sections(list(cfg.values())) if section.get("hierarchy")]
    tree = checkpoint.outputs.tree or next(iter(specs), None)
    if tree is None:
        raise InputError("Neither the config nor the checkpoint has a tree. Name one with --tree FILE.")
    if not wrappers:
        cfg.test_dataloader.dataset = dict(type="mmpretrain.HierarchicalDataset", dataset=dataset, hierarchy=tree)
        wrappers = [cfg.test_dataloader.dataset]
    cut = next((spec for spec in specs if isinstance(spec, Mapping) and "classes" in spec), None)
    for wrapper in (wrapper for wrapper in wrappers if not wrapper.get("drop_missing")):
        wrapper["unseen"] = True
        if cut is not None and os.path.exists(spec_file(cut) or "."):
            wrapper.setdefault("taxonomy", {key: value for key, value in cut.items() if key != "classes"})
    return True


class UnseenNamesHook(Hook):
    """Lists the classes that were taken for unseen."""

    def before_test(self, runner: Runner) -> None:
        names = [name for wrapper in wrappers_in(runner.test_dataloader.dataset) for name in wrapper.unseen_classes]
        if names:
            runner.logger.warning(unseen_warning(names))
