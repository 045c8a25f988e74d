"""Making the splits that a project lacks, and saying what could spoil their figures."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bilt_mm.apis.sources import SPLITS
from bilt_mm.datasets.overlap import survey_of
from bilt_mm.engine.image_record import TOLERATED_OVERLAP
from bilt_mm.errors import InputError
from bilt_mm.messages import escaped
from bilt_mm.photos.near_copies import NOTICEABLE_SHARE, near_copy_share
from bilt_mm.photos.splitting import exceptions, group_exceptions, group_ids, is_held_out, without
from bilt_mm.photos.survey import describe_problems

_HELD_OUT_SHARE = 0.15
# A smaller validation set serves for calibration too, since a part of it would be too few for either.
_ENOUGH_TO_SHARE, _CALIBRATION_SHARE = 500, 0.6
_COPIES_SHOWN = 20


@dataclass
class Splits:
    """Every readable photo of a project, and its split.

    Attributes:
        files: Their paths.
        nodes: The node of each.
        ids: The id of each.
        groups: The id of each one's group, if they are grouped.
        members: The indices of each split's photos.
        held_out: For each split that is made here: the one that it is taken from, and its ``HeldOutSplit`` options.
        notes: What the user should know.
        is_spent: Whether each has trained the model that is to be fine-tuned, and so cannot be held out.
    """

    files: list[str]
    nodes: np.ndarray
    ids: np.ndarray
    groups: np.ndarray | None
    members: dict[str, np.ndarray]
    held_out: dict[str, tuple[str, dict[str, Any]]]
    notes: list[str]
    is_spent: np.ndarray

    @classmethod
    def of(cls, datasets: Mapping[str, Any], nodes: Mapping[str, np.ndarray], spent: ArrayLike = ()) -> "Splits":
        """Those that the user has made. ``nodes`` has the node of each of a data set's photos; ``spent`` are ids."""
        files: list[str] = []
        groups, kept_nodes, ids, members, problems = [], [], [], {}, {}
        for split, dataset in datasets.items():
            found, first = survey_of(dataset), len(files)
            for index in range(len(dataset)):
                info = dataset.get_data_info(index)
                if index in found.problems:
                    problems[info["img_path"]] = found.problems[index]
                else:
                    files.append(info["img_path"])
                    groups.append(info.get("group"))
            members[split] = np.arange(first, len(files))
            kept_nodes.append(np.delete(nodes[split], list(found.problems)))
            ids.append(np.delete(found.ids, list(found.problems)))
        notes = [describe_problems(problems)] if problems else []
        splits = cls(
            files,
            np.concatenate(kept_nodes),
            np.concatenate(ids),
            group_ids(groups) if any(groups) else None,
            members,
            {},
            notes,
            np.isin(np.concatenate(ids), spent),
        )
        for at, other in splits._shared(splits.groups) if splits.groups is not None else ():
            raise InputError(
                f"The group {groups[at[0]]!r} lies in two of your own splits, as {files[at[0]]} and {files[other[0]]}. "
                "Move it to one side, or pool the splits, or leave out --group-by."
            )
        return splits

    def complete(self) -> None:
        """Hold out what is missing: a test set, a validation set and, if that is large enough, a calibration set."""
        missing = [split for split in ("test", "val") if split not in self.members]
        for seed, split in enumerate(missing):
            if not self._hold_out(split, "train", _HELD_OUT_SHARE, seed, len(missing) - seed - 1):
                unit = (
                    "a class needs three different ones"
                    if self.groups is None
                    else "they must lie in three groups or more"
                )
                unit += ", and must not have trained the model of --from" * bool(self.is_spent.any())
                raise InputError(f"There are too few photos to hold out a {split} set: {unit}.")
        if len(self.members["train"]) < 2:
            raise InputError("There are too few photos to train on.")
        if "calibration" not in self.members and len(self.members["val"]) >= _ENOUGH_TO_SHARE:
            self._hold_out("calibration", "val", _CALIBRATION_SHARE, 2, 0)

    def copies(self) -> list[str]:
        """Notes on identical files in two splits."""
        notes = []
        for copies, originals in self._shared(self.ids):
            second, first = (
                next(split for split, members in self.members.items() if at[0] in members) for at in (copies, originals)
            )
            is_refused = first == "train" and len(copies) > TOLERATED_OVERLAP * len(self.members[second])
            ending = ". That is over 1%, so they must go before a figure is taken from them:" if is_refused else ":"
            notes.append(f"{len(copies):,} {second} photo(s) are identical to {first} photos{ending}")
            notes += [
                escaped(f"  {self.files[a]} = {self.files[b]}")
                for a, b in zip(copies[:_COPIES_SHOWN], originals, strict=False)
            ]
        return notes

    def require_untrained(self) -> None:
        """Refuse now what the calibration or the test would refuse after the training."""
        is_trained = self.is_spent | np.isin(self.ids, self.ids[self.members["train"]])
        for split in ("calibration" if "calibration" in self.members else "val", "test"):
            shared = self.members[split][is_trained[self.members[split]]]
            if len(shared) > TOLERATED_OVERLAP * len(self.members[split]):
                where = ", here or of --from" if self.is_spent.any() else ""
                raise InputError(
                    f"{len(shared):,} of the {len(self.members[split]):,} {split} photos, such as "
                    f"{self.files[shared[0]]}, are also training photos{where}. Take them out first."
                )

    def near_copies(self) -> dict[str, float]:
        """For each split that has a noticeable share of near-copies of training photos, that share."""
        shares = {
            split: round(near_copy_share(self.files, self.nodes, self.members["train"], members), 2)
            for split, members in self.members.items()
            if split != "train"
        }
        return {split: share for split, share in shares.items() if share >= NOTICEABLE_SHARE}

    def _hold_out(self, split: str, source: str, share: float, seed: int, later_splits: int) -> bool:
        pool = self.members[source]
        if not len(pool):
            return False
        if self.groups is None:
            # Only the training set must keep most of each class.
            units, by = self.ids[pool], "image"
            pinned = exceptions(units, self.nodes[pool], share, seed) if source == "train" else {}
        else:
            units, by = self.groups[pool], "group"
            pinned = group_exceptions(units, self.nodes[pool] * (source == "train"), share, seed, later_splits)
        pinned = without(units, units[self.is_spent[pool]], share, seed, pinned)
        held = is_held_out(units, share, seed, **pinned)
        if not held.any() or held.all():
            return False
        self.members |= {source: pool[~held], split: pool[held]}
        self.held_out[split] = source, dict(by=by, fraction=share, seed=seed, **pinned)
        return True

    def _shared(self, keys: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each pair of splits that share keys: those photos of the second, and for each a match in the first."""
        pairs = []
        for first, second in combinations([self.members[split] for split in SPLITS if split in self.members], 2):
            if len(shared := second[np.isin(keys[second], keys[first])]):
                order = first[np.argsort(keys[first], kind="stable")]
                pairs.append((shared, order[np.searchsorted(keys[order], keys[shared])]))
        return pairs
