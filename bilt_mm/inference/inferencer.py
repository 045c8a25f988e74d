"""Predictions from a checkpoint alone."""

import itertools
import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.dataset import default_collate
from mmpretrain.apis import ImageClassificationInferencer
from mmpretrain.structures import DataSample

from bilt_mm.calibration.checklist import Checklist
from bilt_mm.calibration.data_samples import write_answers
from bilt_mm.calibration.outputs import Outputs
from bilt_mm.checkpoints import Checkpoint
from bilt_mm.engine.predictor import Predictor
from bilt_mm.engine.tuning import usable_device
from bilt_mm.errors import InputError
from bilt_mm.inference.answerer import Answerer, Result
from bilt_mm.inference.drawing import Drawer
from bilt_mm.inference.preprocessing import SOURCE_TYPES, ImageSource, Preprocessing, UnreadableImageError
from bilt_mm.inference.trained import load_trained
from bilt_mm.messages import progress, warn
from bilt_mm.photos.listing import describe_others, image_folders

Inputs = ImageSource | Iterable[ImageSource]
ErrorHandler = Callable[[UnreadableImageError], None]


class HierarchicalInferencer(ImageClassificationInferencer):
    """Gives each image its best leaf, its trusted label and the confidence at each level.

    Args:
        checkpoint: A checkpoint, or a work_dir for its best or else its last one.
        config: A config to use instead of the checkpoint's own. A model with modules of your own needs it.
        device: Where the model runs; by default on an accelerator, if there is one.
        confidence: Replaces the goal of a calibrated model, as ``target_accuracy`` and ``delta`` do.
        only: A place's checklist of classes or groups, or its file. The answers keep to it.
        top: Give each result this many best leaves.
        channel_order: That of colour arrays: "bgr", as in MMPretrain and OpenCV, or "rgb". None refuses them.

    Attributes:
        tree: The tree that the answers are given in.
        calibration: The checkpoint's post-processor; without one there is no trusted label.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike[str] | Checkpoint,
        config: str | os.PathLike[str] | None = None,
        device: str | torch.device | None = None,
        confidence: float | None = None,
        target_accuracy: float | None = None,
        delta: float | None = None,
        only: Checklist | None = None,
        top: int = 0,
        channel_order: str | None = "bgr",
    ) -> None:
        if channel_order not in ("bgr", "rgb", None):
            raise InputError(f'channel_order is "rgb" or "bgr", not {channel_order!r}.')
        device = usable_device(device)
        trained = load_trained(checkpoint, config, confidence=confidence, target_accuracy=target_accuracy, delta=delta)
        self.answerer = Answerer(trained.tree, trained.post_processor, trained.taxonomy, trained.ranking, only, top)
        self.tree, self.calibration = trained.tree, self.answerer.post_processor
        self._trained, trained.preprocessing.channel_order = trained, channel_order
        self._predictor = Predictor(trained.classifier, trained.decision)
        # MMPretrain's constructor hands this to _init_pipeline, which has no need of it here.
        trained.classifier._config = None
        super().__init__(trained.classifier, pretrained=False, device=device, classes=self.tree.classes)
        trained.tuning.lay_out(trained.classifier, device.type)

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
            inputs: A file or its bytes, a folder, a PIL image, a uint8 array (grey, or in ``channel_order``), a uint8
                tensor (RGB or grey, channels first), or several.
            return_datasamples: Return the model's ``DataSample`` for each image instead.
            batch_size: The number of images that the model takes at once.
            show_dir: Draw each result into a new file in this folder.
            on_error: Is given the error of each unreadable image, which is then left out. By default the
                error is raised.
            adapt: Take the images for those of one place, and correct the answers for its mix of classes.
        """
        return list(self._predict(inputs, batch_size, show_dir, on_error, adapt, return_datasamples))

    def stream(
        self,
        inputs: Inputs,
        batch_size: int = 1,
        show_dir: str | os.PathLike[str] | None = None,
        on_error: ErrorHandler | None = None,
        adapt: bool = False,
    ) -> Iterator[Result]:
        """The results of :meth:`__call__` as they come, holding only one batch in memory."""
        return self._predict(inputs, batch_size, show_dir, on_error, adapt, as_samples=False)

    def outputs(self, inputs: Inputs, batch_size: int = 1) -> Iterator[Outputs]:
        """The network's logits and decisions, batch by batch."""
        return (
            self._trained.reader(self._samples(batch)) for batch in self.preprocess(list_images(inputs), batch_size)
        )

    def preprocess(self, inputs: Iterable[ImageSource], batch_size: int = 1) -> Iterator[dict[str, Any]]:
        """Batches for :meth:`forward`."""
        return (batch for _, batch in self._batches(inputs, batch_size, None))

    def forward(self, inputs: dict[str, Any], **options: Any) -> list[DataSample]:
        """The model's samples for a batch, with their answers."""
        samples = self._samples(inputs)
        write_answers(samples, self.tree, self.answerer(self._trained.reader(samples))[1], bool(self.calibration))
        return samples

    def postprocess(
        self, preds: list[DataSample], visualization: Any = None, return_datasamples: bool = False
    ) -> list[Any]:
        """The results of the samples that :meth:`forward` gave."""
        return preds if return_datasamples else self.answerer.results(*self.answerer(self._trained.reader(preds)))

    def visualize(
        self, ori_inputs: list[ImageSource], preds: list[DataSample], show_dir: str | os.PathLike[str]
    ) -> list[Path]:
        """Draw the samples that :meth:`forward` gave into new files, and return those."""
        drawer, pairs = Drawer(show_dir), zip(ori_inputs, self.postprocess(preds), strict=True)
        return [drawer.draw(self.pipeline.shown(source), result) for source, result in pairs]

    def _init_pipeline(self, cfg: Any) -> Preprocessing:
        return self._trained.preprocessing

    @torch.no_grad()
    def _samples(self, batch: dict[str, Any]) -> list[DataSample]:
        return self._predictor.test_step(batch)

    def _predict(
        self,
        inputs: Inputs,
        batch_size: int,
        show_dir: str | os.PathLike[str] | None,
        on_error: ErrorHandler | None,
        adapt: bool,
        as_samples: bool,
    ) -> Iterator[Any]:
        if batch_size < 1:
            raise InputError(f"The batch size must be 1 or more, not {batch_size}.")
        images, drawer = list_images(inputs), None if show_dir is None else Drawer(show_dir)
        # Adapting takes every batch before it answers the first.
        waiting: deque[tuple[Sequence[ImageSource], list[DataSample]]] = deque()

        def outputs() -> Iterator[Outputs]:
            with progress("Predicting", len(images)) as advance:
                for sources, batch in self._batches(images, batch_size, on_error):
                    samples = self._samples(batch)
                    waiting.append((sources, samples if as_samples else []))
                    advance(len(samples))
                    yield self._trained.reader(samples)

        for decided, answers in self.answerer.answered(outputs(), len(images), adapt):
            (sources, samples), results = waiting.popleft(), self.answerer.results(decided, answers)
            if drawer:
                for source, result in zip(sources, results, strict=True):
                    result["drawing"] = str(drawer.draw(self.pipeline.shown(source), result))
            if as_samples:
                write_answers(samples, self.tree, answers, bool(self.calibration))
            yield from samples if as_samples else results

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


def load(
    checkpoint: str | os.PathLike[str], channel_order: str | None = None, **options: Any
) -> HierarchicalInferencer:
    """The model in a checkpoint, as a callable from pictures to results.

    Args:
        checkpoint: A checkpoint, or a work_dir.
        channel_order: "rgb" or "bgr". It is needed only for colour arrays, which do not say.
        **options: Those of :class:`HierarchicalInferencer`.
    """
    return HierarchicalInferencer(checkpoint, channel_order=channel_order, **options)


def list_images(inputs: Inputs) -> list[ImageSource]:
    """The files and arrays as given, and each folder's images at any depth, in sorted order."""
    images: list[ImageSource] = []
    is_one = isinstance(inputs, SOURCE_TYPES) and getattr(inputs, "ndim", 0) != 4
    sources: Any = [inputs] if is_one or not isinstance(inputs, Iterable) else inputs
    for source in sources:
        if not (isinstance(source, str | os.PathLike) and os.path.isdir(source)):
            images.append(source)
            continue
        others: Counter[str] = Counter()
        found = [str(file) for _, files in image_folders(Path(source), others=others) for file in files]
        if others:
            warn(f"{source}: {describe_others(others)}")
        if not found:
            warn(f"{source} holds no images.")
        images += found
    return images
