"""Predictions from a checkpoint alone."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from mmengine.dataset import default_collate
from mmengine.device import get_device
from mmpretrain.apis import ImageClassificationInferencer
from mmpretrain.structures import DataSample

from bilt_mm.engine.checkpoints import Checkpoint
from bilt_mm.errors import InputError
from bilt_mm.hierarchy import ClassKey
from bilt_mm.inference.console import tracked
from bilt_mm.inference.drawing import Drawer
from bilt_mm.inference.preprocessing import ImageSource, Preprocessing, UnreadableImageError
from bilt_mm.inference.results import Result, ResultMaker
from bilt_mm.inference.site import adapted, for_a_place, watched
from bilt_mm.inference.sources import Inputs, list_images
from bilt_mm.inference.trained import load_trained
from bilt_mm.models.fallback import Fallback

ErrorHandler = Callable[[UnreadableImageError], None]


class HierarchicalInferencer(ImageClassificationInferencer):
    """Gives each image its best leaf, its trusted label and the confidence at each level.

    Args:
        checkpoint: A checkpoint, or a work_dir for its best or else its last one.
        config: A config to use instead of the checkpoint's own. A model with modules of your own needs it.
        device: Where the model runs; by default on an accelerator, if there is one.
        confidence: Replaces the goal of a calibrated model, as ``target_accuracy`` and ``delta`` do.
        only: A place's checklist of classes or groups. The answers keep to it.
        top: Give each result this many best leaves.

    Attributes:
        tree: The tree that the answers are given in.
        calibration: The checkpoint's calibration; without one there is no trusted label.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike[str] | Checkpoint,
        config: str | os.PathLike[str] | None = None,
        device: str | torch.device | None = None,
        confidence: float | None = None,
        target_accuracy: float | None = None,
        delta: float | None = None,
        only: Sequence[ClassKey] | None = None,
        top: int = 0,
    ) -> None:
        device = _usable(device or get_device())
        trained = load_trained(checkpoint, config, confidence=confidence, target_accuracy=target_accuracy, delta=delta)
        if only is not None:
            calibration = for_a_place(trained, "A checklist")
            calibration.post_processor = calibration.post_processor.only(only)
            Fallback.attach(trained.classifier, calibration)
        self.tree, self.calibration = trained.tree, trained.calibration
        self._trained, self._results_of = trained, ResultMaker(trained, top)
        # MMPretrain's constructor hands this to _init_pipeline, which has no need of it here.
        trained.classifier._config = None
        super().__init__(trained.classifier, pretrained=False, device=device, classes=self.tree.classes)
        self._autocast = partial(trained.tuning.autocast, device.type)
        trained.tuning.lay_out(trained.classifier)

    def __call__(
        self,
        inputs: Inputs,
        return_datasamples: bool = False,
        batch_size: int = 1,
        show_dir: str | os.PathLike[str] | None = None,
        on_error: ErrorHandler | None = None,
        adapt: bool = False,
    ) -> list[Any]:
        """The result of each image.

        Args:
            inputs: A file or its bytes, a folder, a PIL image, a uint8 array (BGR, BGRA or grey), a uint8 tensor
                (RGB or grey, channels first), or several.
            return_datasamples: Return the model's ``DataSample`` for each image instead.
            batch_size: The number of images that the model takes at once.
            show_dir: Draw each result into a new file in this folder.
            on_error: Is given the error of each unreadable image, which is then left out. By default the
                error is raised.
            adapt: Take the images for those of one place, and correct the answers for its mix of classes.
        """
        images = list_images(inputs)
        predictions = self._predict(images, tracked(images, "Inference"), batch_size, show_dir, on_error, adapt)
        return [sample if return_datasamples else result for sample, result in predictions]

    def stream(
        self,
        inputs: Inputs,
        batch_size: int = 1,
        show_dir: str | os.PathLike[str] | None = None,
        on_error: ErrorHandler | None = None,
        adapt: bool = False,
    ) -> Iterator[Result]:
        """The results of :meth:`__call__` as they come, holding only one batch in memory."""
        images = list_images(inputs)
        return (result for _, result in self._predict(images, images, batch_size, show_dir, on_error, adapt))

    def preprocess(self, inputs: Iterable[ImageSource], batch_size: int = 1) -> Iterator[dict[str, Any]]:
        """Batches for :meth:`forward`."""
        return (batch for _, batch in self._batches(inputs, batch_size, None))

    @torch.no_grad()
    def forward(self, inputs: dict[str, Any], **options: Any) -> list[DataSample]:
        """The model's samples for a batch, in the precision that it was tested in."""
        with self._autocast():
            return self.model.test_step(inputs)

    def postprocess(
        self, preds: list[DataSample], visualization: Any = None, return_datasamples: bool = False
    ) -> list[Any]:
        """The results of the samples that :meth:`forward` gave."""
        return preds if return_datasamples else self._results_of(preds)

    def visualize(
        self, ori_inputs: list[ImageSource], preds: list[DataSample], show_dir: str | os.PathLike[str]
    ) -> list[Path]:
        """Draw the samples that :meth:`forward` gave into new files, and return those."""
        drawer, pairs = Drawer(show_dir), zip(ori_inputs, self.postprocess(preds), strict=True)
        return [drawer.draw(self.pipeline.decode(source, "color"), result) for source, result in pairs]

    def _init_pipeline(self, cfg: Any) -> Preprocessing:
        return self._trained.preprocessing

    def _predict(
        self,
        images: Sequence[ImageSource],
        shown: Iterable[ImageSource],
        batch_size: int,
        show_dir: str | os.PathLike[str] | None,
        on_error: ErrorHandler | None,
        adapt: bool,
    ) -> Iterator[tuple[DataSample, Result]]:
        if batch_size < 1:
            raise InputError(f"The batch size must be 1 or more, not {batch_size}.")
        drawer = None if show_dir is None else Drawer(show_dir)
        sources: deque[ImageSource] = deque()

        def predicted() -> Iterator[list[DataSample]]:
            for read, batch in self._batches(shown, batch_size, on_error):
                sources.extend(read)
                yield self.forward(batch)

        batches = adapted(predicted(), for_a_place(self._trained, "Adapting"), len(images)) if adapt else predicted()
        for samples in watched(batches, self.calibration, adapt):
            for sample, result in zip(samples, self.postprocess(samples), strict=True):
                source = sources.popleft()
                if drawer:
                    result["drawing"] = str(drawer.draw(self.pipeline.decode(source, "color"), result))
                yield sample, result

    def _batches(
        self, images: Iterable[ImageSource], batch_size: int, on_error: ErrorHandler | None
    ) -> Iterator[tuple[tuple[ImageSource, ...], dict[str, Any]]]:
        # A pipeline may keep each image's size, and padding would change the answers.
        for _, alike in itertools.groupby(self._readable(images, on_error), lambda pair: pair[1]["inputs"].shape):
            for chunk in self._get_chunk_data(alike, batch_size):
                sources, packed = zip(*chunk, strict=True)
                yield sources, default_collate(list(packed))

    def _readable(
        self, images: Iterable[ImageSource], on_error: ErrorHandler | None
    ) -> Iterator[tuple[ImageSource, dict[str, Any]]]:
        for source in images:
            try:
                packed = self.pipeline(source)
            except UnreadableImageError as error:
                if on_error is None:
                    raise
                on_error(error)
                continue
            # PackInputs may have been told to keep other keys.
            if isinstance(source, str | os.PathLike):
                packed["data_samples"].set_metainfo({"img_path": os.fspath(source)})
            yield source, packed


def load(checkpoint: str | os.PathLike[str], **options: Any) -> HierarchicalInferencer:
    """The model in a checkpoint, as a callable from pictures to results. The options are the inferencer's."""
    return HierarchicalInferencer(checkpoint, **options)


def _usable(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"The device {str(device)!r} cannot be used ({reason}). Try cpu.") from error
