"""How the rare classes fare."""

from typing import Any

from torch import Tensor

from bilt_mm.functional.lca import SIZE_BANDS, recall_scores
from bilt_mm.report.outcomes import Outcomes

_WORST = 8


def class_recall(outcomes: Outcomes, class_sizes: Tensor | None) -> dict[str, Any]:
    """Mean recall, recall by the number of training images, and the classes that are missed most often."""
    tree, truths = outcomes.tree, outcomes.truths
    scores = recall_scores(outcomes.predictions, truths, tree.num_classes, class_sizes)
    images = truths[outcomes.has_leaf].bincount(minlength=tree.num_classes)
    right = truths[truths == outcomes.predictions].bincount(minlength=tree.num_classes)
    bands = []
    for name, (least, most) in SIZE_BANDS.items():
        if class_sizes is not None and f"recall_{name}" in scores:
            members = (images > 0) & (class_sizes >= least) & (class_sizes <= most)
            span = f"{least} or more" if name == "many" else f"{least} to {most}"
            bands.append({"training_images": span, "classes": int(members.sum()), "recall": scores[f"recall_{name}"]})
    # Laplace's estimate, so that one miss of one does not come first.
    order = ((right + 1) / (images + 2)).argsort(stable=True)
    worst = [
        {
            "path": tree.path(leaf),
            "images": int(images[leaf]),
            "right": int(right[leaf]),
            "training_images": None if class_sizes is None else int(class_sizes[leaf]),
        }
        for leaf in order[(right < images)[order]][:_WORST].tolist()
    ]
    return {"mean": scores.get("mean_recall"), "by_size": bands, "worst": worst}
