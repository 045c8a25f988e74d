"""The three sources of probabilities: a probe on pretrained features, a trained model, and saved logits."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bilt_mm.calibration.saved_logits import SavedLogits
from bilt_mm.errors import InputError
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.inference import HierarchicalInferencer
from bilt_mm.inference.any_model import LogitsModel
from bilt_mm.inference.console import tell, tracked, warn
from bilt_mm.inference.results import Result
from bilt_mm.photos.splitting import group_ids
from bilt_mm.review.doubts import Doubts, answer_doubts, label_doubts
from bilt_mm.review.features import features_of
from bilt_mm.review.probe import folds_of, held_out_probabilities
from bilt_mm.review.subjects import Subjects, require_few

_CHUNK, _BATCH_SIZE = 256, 32
_Chunk = tuple[Tensor, Tensor, Tensor | None]
"""Rows (n,), their probabilities (n, K), and any probabilities of an unseen class (n,)."""


def by_probe(subjects: Subjects, backbone: str, image_size: int) -> Doubts:
    """Cross-validation over the labelled pictures themselves, on a frozen network's features."""
    features = features_of([subjects.path(at) for at in range(len(subjects.files))], backbone, image_size)
    labels = torch.tensor(subjects.nodes)
    # A copy goes with its original's group.
    _, first, original = np.unique(subjects.ids, return_index=True, return_inverse=True)
    units = group_ids(subjects.groups)[first[original]] if subjects.groups else original
    folds = folds_of(torch.as_tensor(units), labels)
    chunks = held_out_probabilities(features, labels, folds, subjects.tree.num_classes)
    doubts = _judged(subjects, ((rows, probabilities, None) for rows, probabilities in chunks))
    alone = "their class has no picture in another group" if subjects.groups else "each is alone in its class"
    _tell_left_out(int(doubts.scores.isinf().sum()), alone)
    return doubts


def by_model(subjects: Subjects, model: HierarchicalInferencer, trained: np.ndarray | None) -> Doubts:
    """A model agrees with the labels that it has learnt, so pictures whose ids are in ``trained`` are left out."""
    is_judged = np.ones(len(subjects.files), bool)
    if subjects.labels:
        if trained is None:
            warn("The checkpoint does not record its training pictures. It will miss wrong labels that it has learnt.")
        is_trained, is_lacking = np.isin(subjects.ids, () if trained is None else trained), np.less(subjects.nodes, 0)
        _tell_left_out(is_trained.sum(), "they trained this model. Without --model, they are")
        _tell_left_out((is_lacking & ~is_trained).sum(), "the model lacks their class")
        is_judged = ~is_trained & ~is_lacking
    rows = torch.from_numpy(is_judged).nonzero()[:, 0]
    results = model.stream([subjects.path(at) for at in rows.tolist()], _BATCH_SIZE)
    return _judged(subjects, _chunks(rows, tracked(results, "Predicting", len(rows))))


def by_logits(saved: SavedLogits, model: LogitsModel | Hierarchy) -> tuple[Subjects, Doubts]:
    """Saved logits, with their calibration or only a taxonomy. The user answers for what trained their model."""
    require_few(len(saved.files))
    tree, taxonomy = (saved.tree_of(model), model) if isinstance(model, Hierarchy) else (model.tree, model.taxonomy)
    subjects, rows = Subjects(tree, Path(), saved.files), torch.arange(len(saved.files))
    if saved.labels is None and isinstance(model, LogitsModel):
        return subjects, _judged(subjects, _chunks(rows, model.stream([saved])))
    if saved.labels is not None:
        nodes, outside = saved.truths(tree, taxonomy, with_unseen=True)
        for node, name in zip(nodes.tolist(), outside, strict=True):
            subjects.labels.append(tuple(name.split(" > ")) if name else tree.path(node))
            subjects.nodes.append(-1 if name else node)
        rows = rows[torch.tensor(subjects.nodes) >= 0]
        _tell_left_out(len(nodes) - len(rows), "the model lacks their class")
    logits = saved.decided(tree)[0]
    return subjects, _judged(subjects, ((part, logits[part].softmax(dim=1), None) for part in rows.split(_CHUNK)))


def _chunks(rows: Tensor, results: Iterable[Result]) -> Iterator[_Chunk]:
    results, first = iter(results), 0
    while part := list(islice(results, _CHUNK)):
        unseen = torch.tensor([result["pred_unseen"] for result in part]) if "pred_unseen" in part[0] else None
        yield rows[first : first + _CHUNK], torch.tensor(np.stack([result["pred_scores"] for result in part])), unseen
        first += _CHUNK


def _judged(subjects: Subjects, chunks: Iterable[_Chunk]) -> Doubts:
    tree, labels = subjects.tree, torch.tensor(subjects.nodes)
    parts: Sequence[tuple[Tensor, Doubts]] = [
        (rows, label_doubts(tree, own, labels[rows]) if subjects.labels else answer_doubts(tree, own, unseen))
        for rows, own, unseen in chunks
        if len(rows)
    ]
    if not parts:
        raise InputError("No picture can be judged: it takes a model that knows its class, and did not train on it.")
    rows, doubts = zip(*parts, strict=True)
    return Doubts.joined(doubts).spread(torch.cat(rows), len(subjects.files))


def _tell_left_out(count: int, reason: str) -> None:
    if count:
        tell(f"{count:,} picture(s) are not judged, since {reason}.")
