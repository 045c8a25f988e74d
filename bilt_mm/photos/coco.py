"""Labels in COCO's JSON, as iNaturalist and COCO Camera Traps write it."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bilt_mm.errors import HierarchyError
from bilt_mm.hierarchy import Hierarchy
from bilt_mm.hierarchy.readers.source import Source

Entry = tuple[str, tuple[str, ...], str, str]
"""A picture's name, its label from coarse to fine, its split and its group."""


def read_coco(source: Source, group_by: str | None) -> tuple[Hierarchy, Iterator[Entry]]:
    """The tree of the categories, and an entry for each annotation and for each image that has none."""

    def reduced(record: dict[str, Any]) -> Any:
        # As dicts, a million images would take gigabytes.
        if "file_name" in record and "id" in record:
            return record["id"], record["file_name"], record.get("split", ""), record.get(group_by or "", "")
        return (
            (record["image_id"], record["category_id"]) if "image_id" in record and "category_id" in record else record
        )

    try:
        document = json.loads(source.path.read_text(source.encoding), object_hook=reduced)
        images, annotations, categories = (list(document.pop(key)) for key in ("images", "annotations", "categories"))
        is_coco = all(isinstance(item, tuple) for items in (images, annotations) for item in items)
        ids = [category["id"] for category in categories]
    except ValueError as error:
        raise source.error(f"This is not valid JSON: {error}.") from None
    except (KeyError, TypeError, AttributeError):
        is_coco = False
    if not is_coco:
        raise source.error(
            "JSON labels must be COCO's: images with an id and a file_name, annotations with an image_id and a "
            "category_id, and categories. Save others as a table with a row for each picture."
        )
    if group_by and all(image[3] == "" for image in images):
        raise source.error(f"No image has a {group_by!r} to group by. Camera traps' have 'location' and 'seq_id'.")
    tree = _tree(source, categories)
    nodes = {alias: node for node, aliases in tree.aliases.items() for alias in aliases}
    paths = {str(key): tree.path(nodes[str(key)] if str(key) in nodes else tree.node(str(key))) for key in ids}

    def entries() -> Iterator[Entry]:
        by_id = {str(image[0]): image for image in images}
        if len(by_id) < len(images):
            raise source.error("Two images have the same id.")
        unannotated = set(by_id)
        for image_id, category in annotations:
            if str(image_id) not in by_id or str(category) not in paths:
                raise source.error(
                    f"An annotation names the image {image_id!r} and the category {category!r}, but one is not listed."
                )
            _, name, split, group = by_id[str(image_id)]
            unannotated.discard(str(image_id))
            yield str(name), paths[str(category)], str(split), str(group)
        yield from ((str(by_id[key][1]), (), "", "") for key in sorted(unannotated))

    return tree, entries()


def _tree(source: Source, categories: list[Any]) -> Hierarchy:
    """The tree's reader would parse every image again, so it gets a file of the categories alone."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "categories.json")
        file.write_text(json.dumps({"categories": categories}))
        try:
            return Hierarchy.from_file(file)
        except HierarchyError as error:
            raise HierarchyError(str(error).replace(str(file), str(source.path))) from None
