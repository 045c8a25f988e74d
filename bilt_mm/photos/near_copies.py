"""Noticing held-out pictures that are frames of the same scene as training pictures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from bilt_mm.photos.decoding import open_picture

NOTICEABLE_SHARE = 0.2
"""Among unrelated pictures, a few in a hundred look like near-copies."""
_CLASSES, _HELD_OUT_PER_CLASS, _NEIGHBOURS = 40, 5, 30
# The greatest distance between near-copies, and the greatest share of the usual distance within their class.
_COLOURS_LIMITS, _LAYOUT_LIMITS = (0.36, 0.6), (0.15, 0.3)
# Grey and plain pictures all have much the same few colours.
_FEWEST_COLOURS = 12


def near_copy_share(files: Sequence[str], labels: np.ndarray, trained: np.ndarray, held_out: np.ndarray) -> float:
    """An estimate of the share of ``held_out`` that has a near-copy in ``trained``. Both are indices into ``files``.

    A sample is compared with the training pictures of its class that are next to it by name, as frames of a burst are.
    """
    random, verdicts = np.random.RandomState(0), []
    looks: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    for label in random.permutation(np.unique(labels[held_out]))[:_CLASSES]:
        own = np.sort(trained[labels[trained] == label])
        if len(own) < 3:
            continue
        for index in random.permutation(held_out[labels[held_out] == label])[:_HELD_OUT_PER_CLASS]:
            others = own[np.argsort(np.abs(own - index), kind="stable")[:_NEIGHBOURS]]
            looks |= {at: _look(files[at]) for at in (index, *others) if at not in looks}
            colours, layout = (
                np.linalg.norm([looks[at][part] - looks[index][part] for at in others], axis=1) for part in (0, 1)
            )
            is_colourful = np.count_nonzero(looks[index][0]) >= _FEWEST_COLOURS
            verdicts.append((is_colourful and _is_near(colours, *_COLOURS_LIMITS)) or _is_near(layout, *_LAYOUT_LIMITS))
    return float(np.mean(verdicts or [False]))


def _is_near(distances: np.ndarray, most: float, share_of_usual: float) -> bool:
    return bool(distances.min() <= min(most, share_of_usual * np.median(distances)))


def _look(file: str) -> tuple[np.ndarray, np.ndarray]:
    """Two vectors of unit length: the roots of the shares of 512 colours, and a 16 × 16 copy less its mean."""
    try:
        picture = open_picture(Path(file).read_bytes())
        picture.draft("RGB", (64, 64))
        small = picture.convert("RGB").resize((32, 32), Image.Resampling.BOX)
    except OSError:  # a file that only OpenCV reads is like no other
        return np.full(512, np.nan), np.full(768, np.nan)
    colours = np.bincount((np.asarray(small) // 32).reshape(-1, 3) @ np.array([64, 8, 1]), minlength=512)
    layout = np.asarray(small.reduce(2), np.float32).ravel()
    layout -= layout.mean()
    return np.sqrt(colours / colours.sum()), layout / max(float(np.linalg.norm(layout)), 1e-6)
