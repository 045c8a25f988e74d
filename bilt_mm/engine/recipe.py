"""Keeping a recipe's batches what they should be, on any number of ranks."""

from collections.abc import Mapping
from typing import Any

from mmengine.dataset import InfiniteSampler
from mmengine.runner import Runner
from mmpretrain.models.utils import CutMix, Mixup, ResizeMix
from torch import nn

from bilt_mm.errors import InputError


def keep_total_batch_size(runner: Runner) -> None:
    """Share the config's ``total_batch_size`` among the ranks; where it does not divide, scale the rate.

    A ``train_dataloader.batch_size`` other than the total is the user's own choice, and stays. Batches whose
    gradients are accumulated count as one.
    """
    total, loader = runner.cfg.get("total_batch_size"), runner._train_dataloader
    if total is None or not isinstance(loader, Mapping):
        return
    ranks = runner.world_size
    wrapper = runner.optim_wrapper
    steps = wrapper.get("accumulative_counts", 1) if isinstance(wrapper, Mapping) else 1
    per_rank = max(2, round(total / ranks / steps)) if loader["batch_size"] == total else loader["batch_size"]
    runner._train_dataloader = {**loader, "batch_size": per_rank}
    message = f"Batch: {ranks} rank(s) of {per_rank} images" + (f", over {steps} steps," if steps > 1 else "")
    if ranks * per_rank * steps == total:
        message += f" keep the recipe's total of {total} and its learning rate."
    else:
        scaling = dict(enable=True, base_batch_size=total / steps)
        if isinstance(runner, Runner):
            runner.auto_scale_lr = scaling
        else:
            runner.strategy._auto_scale_lr = scaling
        factor = ranks * per_rank * steps / total
        message += f" are not the recipe's total of {total}, so the learning rate is scaled by {factor:.3g}."
    if ranks > 1:
        synchronised = any(isinstance(module, nn.SyncBatchNorm) for module in runner.model.modules())
        message += (
            " BatchNorm is synchronised across the ranks."
            if synchronised
            else " The backbone's BatchNorm sees each rank's images alone; on GPUs, sync_bn='torch' joins them."
        )
    runner.logger.info(message)


def check_batches(runner: Runner) -> None:
    """Refuse, before training starts, an epoch without batches, or with one that BatchNorm1d cannot take."""
    loader = runner.train_dataloader
    if loader.batch_size is None or isinstance(loader.sampler, InfiniteSampler):
        return
    images, size = len(loader.sampler), loader.batch_size
    if loader.drop_last and images < size:
        raise InputError(
            f"Each rank has {images} training images, fewer than one batch of {size}, so nothing would be learnt. "
            "Lower train_dataloader.batch_size."
        )
    has_batch_of_one = size == 1 or (images % size == 1 and not loader.drop_last)
    if has_batch_of_one and any(isinstance(module, nn.BatchNorm1d) for module in runner.model.modules()):
        raise InputError(
            f"{images} images per rank in batches of {size} leave a last batch of one, on which BatchNorm cannot "
            "train. Set train_dataloader.drop_last=True, and batch_size to 2 or more."
        )


def labels_per_image(classifier: nn.Module, dataset: Any) -> int | None:
    """2 if the only soft targets are those that MMPretrain mixes of two labels; else unknown."""
    mixing = getattr(getattr(classifier, "data_preprocessor", None), "batch_augments", None)
    mixes_pairs = all(
        type(each) in (Mixup, CutMix, ResizeMix) for each in getattr(mixing, "augments", [mixing] * bool(mixing))
    )
    return (
        2 if mixes_pairs and hasattr(dataset, "get_data_info") and "gt_score" not in dataset.get_data_info(0) else None
    )
