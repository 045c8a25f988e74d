"""iNaturalist's competition data: the categories JSON, and the folder names of 2021."""

import re
from typing import Any

from bilt_mm.hierarchy.readers.documents import load_json
from bilt_mm.hierarchy.readers.folders import subfolders
from bilt_mm.hierarchy.readers.headings import LINNAEAN_RANKS
from bilt_mm.hierarchy.readers.names import renamed
from bilt_mm.hierarchy.readers.source import Source, natural_order
from bilt_mm.hierarchy.tree import Hierarchy

FOLDER_NAME = re.compile(r"\d{5}(_[^_/]*){6}_[^/]+/?")
_ABOVE_SPECIES = LINNAEAN_RANKS[:-1]


def read_categories(source: Source) -> Hierarchy:
    return categories_tree(source, load_json(source))


def holds_categories(document: Any) -> bool:
    first = next(iter(_categories(document)), None)
    return isinstance(first, dict) and {"id", "name", *_ABOVE_SPECIES} <= first.keys()


def categories_tree(source: Source, document: Any) -> Hierarchy:
    """Classes in the order of their ids, which are their aliases."""
    keys = [*_ABOVE_SPECIES, "id"]
    categories = {}
    for position, category in enumerate(_categories(document)):
        for key in (*keys, "name"):
            if not isinstance(category, dict) or not isinstance(category.get(key, 0), str | None):
                raise source.error(f"The category at position {position} has no {key!r}.")
        if not category["id"] or category["id"] in categories:
            raise source.error(f"The category at position {position} has an empty or repeated id.")
        categories[category["id"]] = category
    ordered = [categories[identifier] for identifier in sorted(categories, key=natural_order)]
    paths = [tuple((category[key] or "").strip() for key in keys) for category in ordered]
    folders = {
        path: [category["image_dir_name"]]
        for path, category in zip(paths, ordered, strict=True)
        if isinstance(category.get("image_dir_name"), str)
    }
    source.notes |= {"ranks": ", ".join([*_ABOVE_SPECIES, "name"]), "aliases": "id", "class order": "id"}
    tree = source.tree(dict.fromkeys(paths), folders, LINNAEAN_RANKS)
    return _with_species(tree, [(category["name"] or category["id"]).strip() for category in ordered])


def read_folder_names(source: Source) -> Hierarchy:
    """Classes in the order of their numbers; the folder's name is the alias."""
    listed: dict[str, int | None]
    if source.path.is_dir():
        listed = dict.fromkeys(subfolders(source, source.path))
    else:
        listed = {name.removesuffix("/"): line for line, name in source.lines.items()}
    source.notes["class order"] = "folder name"
    paths, species = {}, []
    for name, line in sorted(listed.items()):
        if not FOLDER_NAME.fullmatch(name):
            raise source.error(f"{name!r} is not like 00000_Kingdom_Phylum_Class_Order_Family_Genus_epithet.", line)
        _, *above, epithet = name.split("_", 7)
        paths[(*above, name)] = line
        species.append(f"{above[-1]} {epithet}".strip())
    return _with_species(source.tree(paths, level_names=LINNAEAN_RANKS), species)


def _categories(document: Any) -> list[Any]:
    categories = document.get("categories") if isinstance(document, dict) else document
    return categories if isinstance(categories, list) else []


def _with_species(tree: Hierarchy, species: list[str]) -> Hierarchy:
    return renamed(tree, [*species, *tree.names[tree.num_classes : -1]])
