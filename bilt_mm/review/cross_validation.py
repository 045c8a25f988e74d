"""Predictions for labelled pictures from classifiers that did not train on them."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bilt_mm.engine.feature_pass import FeatureNetwork
from bilt_mm.features.folds import FOLDS, folds_of
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.messages import tell
from bilt_mm.models.backbones.timm_features import describe_licence, usable_size
from bilt_mm.photos.manifest import Manifest
from bilt_mm.photos.splitting import group_ids
from bilt_mm.review.priorities import Priorities, priorities_of, tell_unranked

_BATCH_SIZE, _LEAST_STEPS, _LEAST_PASSES = 128, 300, 3
_RATE, _DECAY, _SMOOTHING = 2e-3, 0.05, 0.1


def by_cross_validation(manifest: Manifest, tree: Hierarchy, backbone: str, image_size: int) -> Priorities:
    """Over the labelled pictures themselves, on a frozen network's features."""
    tell(describe_licence(backbone))
    features = FeatureNetwork.of_timm(backbone, usable_size(backbone, image_size)).features(manifest)
    labels, is_grouped = torch.from_numpy(manifest.nodes(tree)), any(manifest.groups)
    # A copy goes with its original's group.
    units = group_ids(manifest.groups)[manifest.originals] if is_grouped else manifest.ids
    chunks = held_out_probabilities(features, labels, folds_of(torch.as_tensor(units), labels), tree.num_classes)
    priorities = priorities_of(manifest, tree, ((rows, probabilities, None) for rows, probabilities in chunks))
    alone = "their class has no picture in another group" if is_grouped else "each is alone in its class"
    tell_unranked(int(priorities.scores.isinf().sum()), alone)
    return priorities


def held_out_probabilities(
    features: Tensor, labels: Tensor, folds: Tensor, num_leaves: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Chunks of rows, with their probabilities (n, K) from a linear classifier that was fitted on the other folds.

    A picture is left out if those folds have none of its class. Labels from K on are groups, which are not fitted on.
    """
    centre = features.mean(dim=0, dtype=torch.float32)
    spread = (features[:: 1 + len(features) // 10_000] - centre).std().clamp(min=1e-6)
    for fold in range(FOLDS):
        trained = ((folds != fold) & (labels < num_leaves)).nonzero()[:, 0]
        if not len(trained):
            continue
        sizes = labels[trained].bincount(minlength=num_leaves)
        is_known = (labels >= num_leaves) | (sizes[labels.clamp(max=num_leaves - 1)] > 0)
        classifier = nn.Linear(features.shape[1], num_leaves)
        nn.init.zeros_(classifier.weight)
        nn.init.zeros_(classifier.bias)
        steps = max(_LEAST_STEPS, _LEAST_PASSES * len(trained) // _BATCH_SIZE)
        optimiser = torch.optim.AdamW(classifier.parameters(), _RATE, weight_decay=_DECAY)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        # Every class is drawn equally often, or the rare ones would all look wrong.
        random, weights = torch.Generator().manual_seed(fold), 1 / sizes[labels[trained]]
        for rows in trained[weights.multinomial(steps * _BATCH_SIZE, True, generator=random)].split(_BATCH_SIZE):
            logits = classifier((features[rows] - centre) / spread)
            F.cross_entropy(logits, labels[rows], label_smoothing=_SMOOTHING).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        for rows in ((folds == fold) & is_known).nonzero()[:, 0].split(_BATCH_SIZE):
            yield rows, classifier((features[rows] - centre) / spread).detach().softmax(dim=1)
