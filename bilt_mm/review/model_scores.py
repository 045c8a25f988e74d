"""Ranking pictures by a trained model, or by the scores that one has saved."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from bilt_mm.calibration.saved_logits import SavedLogits, is_logits_file
from bilt_mm.engine.checkpoints import Checkpoint
from bilt_mm.engine.image_record import recorded_images
from bilt_mm.errors import InputError
from bilt_mm.hierarchy import Hierarchy, as_hierarchy
from bilt_mm.hierarchy.matching import NO_NODE
from bilt_mm.inference import HierarchicalInferencer
from bilt_mm.inference.any_model import LogitsModel
from bilt_mm.inference.results import Result
from bilt_mm.messages import progress, warn
from bilt_mm.photos.labelling import PhotoOptions
from bilt_mm.photos.manifest import Manifest
from bilt_mm.review.priorities import Chunk, Priorities, priorities_of, tell_unranked

_CHUNK, _BATCH_SIZE = 256, 32


def is_saved_scores(path: str) -> bool:
    """Whether the user has given a file of scores in the place of photos."""
    return is_logits_file(path)


class ScoringModel:
    """A checkpoint that ranks pictures.

    Attributes:
        tree: Its tree.
    """

    def __init__(self, path: str) -> None:
        checkpoint = Checkpoint.read(path, local=True)
        self._inferencer = HierarchicalInferencer(checkpoint)
        self._trained = recorded_images(checkpoint.content).get("trained")
        self.tree = self._inferencer.tree

    def priorities(self, manifest: Manifest) -> Priorities:
        """A model agrees with the labels that it has learnt, so pictures that trained it are not ranked."""
        is_ranked = np.ones(len(manifest), bool)
        if any(manifest.labels):
            if self._trained is None:
                warn("The checkpoint does not record its training pictures, and misses wrong labels that it learnt.")
            is_trained = np.isin(manifest.ids, () if self._trained is None else self._trained)
            is_lacking = manifest.nodes(self.tree) == NO_NODE
            tell_unranked(is_trained.sum(), "they trained this model. Without --model, they are")
            tell_unranked((is_lacking & ~is_trained).sum(), "the model lacks their class")
            is_ranked = ~is_trained & ~is_lacking
        results = self._inferencer.stream(manifest.files[is_ranked].tolist(), _BATCH_SIZE)
        return priorities_of(manifest, self.tree, _chunks(torch.from_numpy(is_ranked).nonzero()[:, 0], results))


def by_saved_scores(
    options: PhotoOptions, calibration: str | None, classes: str | None
) -> tuple[Manifest, Hierarchy, Priorities]:
    """With their calibration, or with only a taxonomy. The user answers for what trained their model."""
    if options.labels or bool(calibration) == bool(options.tree):
        raise InputError("Saved logits hold their own labels, and need either --tree or, from calibrate, --model.")
    if calibration:
        model = LogitsModel.load(calibration)
        saved, tree, taxonomy = model.read(options.photos[0], classes), model.tree, model.taxonomy
    else:
        taxonomy = as_hierarchy(
            {"file": options.tree, **options.tree_options} if options.tree_options else str(options.tree)
        )
        saved = SavedLogits.read(options.photos[0], "test", classes)
        tree = saved.tree_of(taxonomy)
    manifest, rows = Manifest.of(saved.files), torch.arange(len(saved.files))
    if saved.labels is None and calibration:
        return manifest, tree, priorities_of(manifest, tree, _chunks(rows, model.stream([saved])))
    if saved.labels is not None:
        nodes, outside = saved.truths(tree, taxonomy, with_unseen=True)
        labels = (
            tuple(name.split(" > ")) if name else tree.path(node) for node, name in zip(nodes, outside, strict=True)
        )
        manifest = Manifest.of(saved.files, labels=labels)
        rows = rows[manifest.nodes(tree) != NO_NODE]
        tell_unranked(len(nodes) - len(rows), "the model lacks their class")
    logits = saved.decided(tree)[0]
    chunks = ((part, logits[part].softmax(dim=1), None) for part in rows.split(_CHUNK))
    return manifest, tree, priorities_of(manifest, tree, chunks)


def _chunks(rows: Tensor, results: Iterable[Result]) -> Iterator[Chunk]:
    results, first = iter(results), 0
    with progress("Predicting", len(rows)) as advance:
        while part := list(islice(results, _CHUNK)):
            unseen = torch.tensor([result["pred_unseen"] for result in part]) if "pred_unseen" in part[0] else None
            yield (
                rows[first : first + _CHUNK],
                torch.tensor(np.stack([result["pred_scores"] for result in part])),
                unseen,
            )
            first += _CHUNK
            advance(len(part))
