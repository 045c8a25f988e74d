"""Each node's count and accuracy."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bilt_mm.report.outcomes import Outcomes

MAX_NODES = 3000


def node_table(outcomes: Outcomes) -> dict[str, Any]:
    """The root and the nodes below it, depth first. A large tree keeps its shallowest, then its fullest."""
    tree = outcomes.tree
    lineages, predicted = tree.ancestors[outcomes.truths], tree.ancestors[outcomes.predictions]
    # A lineage repeats its last node down to the deepest level.
    on_path = torch.arange(tree.depth + 1) <= tree.node_depths[outcomes.truths, None]

    def tally(counted: Tensor) -> list[int]:
        return lineages[on_path & counted].bincount(minlength=tree.num_nodes).tolist()

    images, within = tally(on_path), tally(lineages == predicted)
    with_leaf = tally(outcomes.has_leaf[:, None])
    exact = tally((outcomes.truths == outcomes.predictions)[:, None])

    kept = np.lexsort([-np.array(images), tree.node_depths.numpy()])[:MAX_NODES].tolist()
    children = np.bincount(tree.parents[:-1], minlength=tree.num_nodes).tolist()
    depths, labels = tree.node_depths.tolist(), tree.level_labels
    kept.sort(key=lambda node: labels[node, : depths[node]].tolist())
    return {
        "total_nodes": tree.num_nodes,
        "nodes": [
            {
                "node": node,
                "parent": None if node == tree.root else tree.parents[node],
                "name": tree.names[node],
                "children": children[node],
                "images": images[node],
                "within": within[node],
                "images_with_leaf": with_leaf[node],
                "exact": exact[node],
            }
            for node in kept
        ],
    }
