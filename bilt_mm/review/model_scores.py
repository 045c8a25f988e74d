"""Ranking pictures by a model's outputs: those of a checkpoint's network, or those that were saved."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from bilt_mm.calibration import PostProcessor
from bilt_mm.calibration.outputs import Outputs
from bilt_mm.calibration.saved_scores import ScoresFile
from bilt_mm.checkpoints import Checkpoint
from bilt_mm.errors import InputError
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.matching import NO_NODE
from bilt_mm.hierarchy.spec import read_spec
from bilt_mm.inference import HierarchicalInferencer
from bilt_mm.inference.scores_calibration import ScoresCalibration
from bilt_mm.messages import progress, warn
from bilt_mm.photos.labelling import PhotoOptions
from bilt_mm.photos.manifest import Manifest
from bilt_mm.review.priorities import Chunk, Priorities, priorities_of, tell_unranked

_BATCH_SIZE = 32


class ScoringModel:
    """A checkpoint that ranks pictures.

    Attributes:
        tree: Its tree.
    """

    def __init__(self, path: str) -> None:
        checkpoint = Checkpoint.read(path, local=True)
        self._inferencer = HierarchicalInferencer(checkpoint)
        self._trained = checkpoint.images.get("trained")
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
        batches = self._inferencer.outputs(manifest.files[is_ranked].tolist(), _BATCH_SIZE)
        rows = torch.from_numpy(is_ranked).nonzero()[:, 0]
        return priorities_of(manifest, self.tree, _chunks(rows, batches, self._inferencer.calibration))


def by_saved_scores(
    file: ScoresFile, options: PhotoOptions, calibration: str | None
) -> tuple[Manifest, Hierarchy, Priorities]:
    """With their calibration, or with only a taxonomy. The user answers for what trained their model."""
    if bool(calibration) == bool(options.tree):
        raise InputError("Saved scores need either --tree or, from calibrate, --model.")
    post = None
    if calibration:
        model = ScoresCalibration.load(calibration)
        post, saved, taxonomy = model.post_processor, model.read(file), model.taxonomy
        tree = post.hierarchy
    else:
        taxonomy = read_spec(
            {"file": options.tree, **options.tree_options} if options.tree_options else str(options.tree),
            "--tree-options",
        )[0]
        saved = file.read(taxonomy)
        tree = saved.tree_of(taxonomy)
    if saved.labels is None:
        manifest, outputs, rows = Manifest.of(saved.files), saved.outputs(tree), torch.arange(len(saved.files))
    else:
        outputs = saved.labelled_outputs(tree, taxonomy, with_unseen=True)
        pairs = zip(outputs.truths.tolist(), outputs.unseen, strict=True)
        labels = (tuple(unseen.split(" > ")) if unseen else tree.path(node) for node, unseen in pairs)
        manifest = Manifest.of(saved.files, labels=labels)
        rows = torch.from_numpy(manifest.nodes(tree) != NO_NODE).nonzero()[:, 0]
        tell_unranked(len(outputs) - len(rows), "the model lacks their class")
    return (
        manifest,
        tree,
        priorities_of(manifest, tree, _chunks(rows, Outputs(tree, outputs.logits[rows]).chunks(), post)),
    )


def _chunks(rows: Tensor, batches: Iterable[Outputs], post: PostProcessor | None) -> Iterator[Chunk]:
    first = 0
    with progress("Predicting", len(rows)) as advance:
        for outputs in map(Outputs.cpu, batches):
            unseen = post.answers_to(outputs).unseen if post and post.unseen else None
            yield rows[first : first + len(outputs)], outputs.logits.softmax(dim=1), unseen
            first += len(outputs)
            advance(len(outputs))
