"""From the user's options to pictures in the order in which they deserve a look."""

from dataclasses import dataclass
from pathlib import Path

from bilt_mm.calibration.saved_scores import ScoresFile
from bilt_mm.errors import InputError
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.messages import tell
from bilt_mm.photos.class_names import matched
from bilt_mm.photos.labelling import NoLabelsError, PhotoOptions, read_photos
from bilt_mm.photos.manifest import Manifest
from bilt_mm.photos.picture_index import PictureIndex
from bilt_mm.review.cross_validation import by_cross_validation
from bilt_mm.review.model_scores import ScoringModel, by_saved_scores
from bilt_mm.review.priorities import Priorities

MAX_PICTURES = 1_000_000


@dataclass
class Review:
    """Pictures, and how much each deserves a look.

    Attributes:
        manifest: The readable pictures. Either all have a label, or none has.
        tree: The tree of the suggestions.
        priorities: A row for each picture.
        roots: The user's folders; none, for saved scores.
    """

    manifest: Manifest
    tree: Hierarchy
    priorities: Priorities
    roots: list[Path]

    @property
    def is_labelled(self) -> bool:
        """Whether the pictures have labels."""
        return any(self.manifest.labels)


def review_scores(file: ScoresFile, options: PhotoOptions, calibration: str | None) -> Review:
    """Rank the rows of a file of saved scores."""
    manifest, tree, priorities = by_saved_scores(file, options, calibration)
    return Review(_require_few(manifest), tree, priorities, [])


def review(options: PhotoOptions, checkpoint: str | None, unlabelled: bool, backbone: str, image_size: int) -> Review:
    """Rank the labels or, where there are none, the pictures. The arguments are the flags of ``review``."""
    roots = [Path(root).expanduser() for root in options.photos]
    model = ScoringModel(checkpoint) if checkpoint else None
    try:
        photos = None if unlabelled else read_photos(options)
    except NoLabelsError:
        photos = None
    if photos is None:
        if model is None:
            raise InputError("Pictures without class folders or --labels need a model: give --model CHECKPOINT.")
        manifest = _readable(_require_few(Manifest.of(PictureIndex(roots).files)).examined(), [])
        return Review(manifest, model.tree, model.priorities(manifest), roots)

    manifest = _require_few(_readable(photos.manifest, photos.notes))
    if model is None:
        return Review(
            manifest, photos.taxonomy, by_cross_validation(manifest, photos.taxonomy, backbone, image_size), roots
        )
    known = matched(manifest.label_counts(), model.tree, are_paths=True)
    if not known:
        raise InputError("The model has none of these classes. If the folders are no classes, give --unlabelled.")
    manifest = manifest.relabelled(known)
    return Review(manifest, model.tree, model.priorities(manifest), roots)


def _readable(manifest: Manifest, notes: list[str]) -> Manifest:
    if lines := [*notes, *manifest.describe_left_out()]:
        tell("\n".join(lines))
    if not manifest.is_used.any():
        raise InputError("There is no readable picture.")
    return manifest[manifest.is_used]


def _require_few(manifest: Manifest) -> Manifest:
    """The page lists every picture, so that it can save the whole table."""
    if len(manifest) > MAX_PICTURES:
        raise InputError(
            f"There are {len(manifest):,} pictures, and a review takes {MAX_PICTURES:,}. Take them in parts."
        )
    return manifest
