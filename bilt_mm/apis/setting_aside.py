"""Choosing the classes that a model is not trained on, so that they can stand for those it will meet."""

import hashlib
from collections import Counter
from dataclasses import dataclass

from bilt_mm.apis.sources import Sources, cut_down
from bilt_mm.calibration.inputs import require_unseen_classes
from bilt_mm.datasets import HierarchicalDataset
from bilt_mm.errors import InputError, require_number
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.labels import Labels
from bilt_mm.messages import printable

_ENOUGH_TO_CALIBRATE, _NAMED = 8, 4


@dataclass(frozen=True)
class Unseen:
    """What a user asks for about classes outside the tree.

    Attributes:
        share: The share of pictures of such classes at which the target must hold.
        min_pictures: A class with fewer training pictures is set aside.
        set_aside: So many further classes are set aside on purpose.
    """

    share: float | None = None
    min_pictures: int = 0
    set_aside: int = 0

    def __post_init__(self) -> None:
        if self.share is not None and not 0 < self.share < 1:
            raise InputError(f"--unseen is a share above 0 and below 1, such as 0.2, not {self.share:g}.")
        require_number("The command", "--min-pictures", self.min_pictures)
        require_number("The command", "--set-aside", self.set_aside)

    def __bool__(self) -> bool:
        return bool(self.share or self.min_pictures or self.set_aside)


def set_aside(
    sources: Sources, wanted: Unseen, target: float, learnt: Hierarchy | None = None
) -> dict[str, dict[str, list[str]]]:
    """Cut the tree down to the classes to train on, and deal out all the others, class by class.

    ``learnt`` is the tree of a model that is to be fine-tuned.

    Returns:
        For "calibration" and for "test": the unseen classes that each of the user's splits gives it.
    """
    taxonomy, train = sources.tree, sources.build("train")
    nodes = Labels.of_dataset(train).nodes_in(taxonomy, allow_missing=bool(wanted.share))
    sizes = Counter(nodes[train.get_data_info(index)["gt_label"]] for index in range(len(train)))
    leaves = [leaf for leaf in range(taxonomy.num_classes) if sizes[leaf] >= max(1, wanted.min_pictures)]
    leaves = sorted(sorted(leaves, key=lambda leaf: _lot(" > ".join(taxonomy.path(leaf))))[wanted.set_aside :])
    if len(leaves) < 2:
        raise InputError("That sets aside so many classes that fewer than two are left to train on.")
    sources.taxonomy_spec, sources.taxonomy = sources.spec, taxonomy
    cut_down(sources, leaves)

    pictures: dict[str, Counter[str]] = {}
    for split in sources.configs:
        placed = HierarchicalDataset(sources.build_whole(split), sources.tree, taxonomy=taxonomy, unseen=True)
        names = (placed.get_data_info(index).get("gt_unseen") for index in range(len(placed)))
        pictures[split] = Counter(filter(None, names))
    known = set(learnt.classes if learnt else ())
    if seen := next(
        (name for names in pictures.values() for name in names if name.rpartition(" > ")[2] in known), None
    ):
        raise InputError(f"{seen!r} cannot stand for an unseen class: the model of --from has learnt it.")
    # A class that the user has put only into the test set stays there.
    free = sorted({name for split, names in pictures.items() if split != "test" for name in names}, key=_lot)
    calibrating = set(free[: max(_ENOUGH_TO_CALIBRATE, len(free) * 2 // 3) if wanted.share else 0])
    if wanted.share:
        require_unseen_classes(len(calibrating), wanted.share, target)

    dealt: dict[str, dict[str, list[str]]] = {}
    for use in ("calibration", "test"):
        given = {
            split: sorted(name for name in names if (name in calibrating) == (use == "calibration"))
            for split, names in pictures.items()
        }
        if classes := sorted({name for names in given.values() for name in names}):
            dealt[use] = {split: names for split, names in given.items() if names}
            count = sum(pictures[split][name] for split, names in given.items() for name in names)
            sources.unseen_pictures += count
            shown = ", ".join(printable(name.rpartition(" > ")[2]) for name in classes[:_NAMED])
            more = ", ..." * (len(classes) > _NAMED)
            sources.unseen_notes.append(
                f"unseen, for the {use}: {count:,} images of {len(classes):,} classes ({shown}{more})"
            )
    if wanted.share and "test" not in dealt:
        sources.unseen_notes.append("No unseen class is left for the test, so it cannot show how they fare.")
    return dealt


def _lot(name: str) -> bytes:
    """A class's place in a random order that stays the same as others come and go."""
    return hashlib.sha256(name.encode(errors="replace")).digest()
