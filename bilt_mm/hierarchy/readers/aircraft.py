"""FGVC-Aircraft, whose tree is implied by the three labels of each image."""

from pathlib import Path

from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.tree import Hierarchy, NodePath

_RANKS = ("manufacturer", "family", "variant")


def annotation_folder(folder: Path) -> Path | None:
    """``folder`` or its ``data`` subfolder, whichever holds the annotations."""
    holders = (path for path in (folder / "data", folder) if (path / "variants.txt").is_file())
    return next((path for path in holders if any(path.glob("images_variant_*.txt"))), None)


def read_aircraft(source: Source) -> Hierarchy:
    folder = annotation_folder(source.path)
    if folder is None:
        raise source.error(
            "Found no variants.txt and images_variant_*.txt. Give the folder fgvc-aircraft-2013b or its data subfolder."
        )
    makers, families, variants = (_labels(source, folder, rank) for rank in _RANKS)
    lineages: dict[str, NodePath] = {}
    for image, variant in variants.items():
        if image in makers and image in families:
            lineage = makers[image], families[image], variant
            if lineages.setdefault(variant, lineage) != lineage:
                raise source.error(
                    f"The variant {variant!r} lies under {lineages[variant][:2]}, but under {lineage[:2]} "
                    f"for image {image}. Restore the data set's annotation files."
                )
    order = Source(folder / "variants.txt", source.encoding)
    for line, variant in order.lines.items():
        if variant not in lineages:
            raise order.error(
                f"No image gives the family and manufacturer of {variant!r}. The tree needs the files "
                "images_variant_*.txt, images_family_*.txt and images_manufacturer_*.txt.",
                line,
            )
    source.notes["class order"] = "variants.txt"
    return order.tree({lineages[variant]: line for line, variant in order.lines.items()}, level_names=_RANKS)


def _labels(source: Source, folder: Path, rank: str) -> dict[str, str]:
    """Each image's label at one rank, from all splits."""
    labels = {}
    for path in sorted(folder.glob(f"images_{rank}_*.txt")):
        file = Source(path, source.encoding)
        for number, line in file.lines.items():
            image, *label = line.split(maxsplit=1)
            if not label:
                raise file.error(f"Image {image} has no {rank}.", number)
            labels[image] = label[0]
    return labels
