"""Predictions from a checkpoint alone."""

from mmpretrain.apis import ImageClassificationInferencer


class HierarchicalInferencer(ImageClassificationInferencer):
    """Gives each image its best leaf, its trusted label and the confidence at each level."""
