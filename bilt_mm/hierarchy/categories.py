"""The tree of the ``categories`` in COCO's JSON, as COCO, COCO Camera Traps and iNaturalist write them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from bilt_mm.errors import HierarchyError
from bilt_mm.hierarchy.ranks import rank_columns, words
from bilt_mm.hierarchy.tree import Hierarchy, NodePath, natural_order, renamed

INATURALIST_RANKS = ("kingdom", "phylum", "class", "order", "family", "genus", "species")
Category = Mapping[str, Any]


def categories_tree(categories: Sequence[Category]) -> tuple[Hierarchy, dict[str, int]]:
    """The tree, and the node of each category's id as text.

    ``name`` is the class, and ``supercategory`` or the keys that name ranks lie above it. Classes are in the order of
    their ids, which are their aliases.

    Example:
        >>> tree, nodes = categories_tree([{"id": 7, "name": "car", "supercategory": "vehicle"}])
        >>> tree.path(nodes["7"])
        ('vehicle', 'car')
    """
    by_id: dict[str, Category] = {}
    for position, category in enumerate(categories):
        key = _text(category, "id") if isinstance(category, Mapping) and "name" in category else ""
        if not key or key in by_id:
            raise HierarchyError(f"The category at position {position} needs a name, and an id of its own.")
        by_id[key] = category
    by_id = {key: by_id[key] for key in sorted(by_id, key=natural_order)}
    if categories and are_inaturalist(categories):
        return _inaturalist_tree(by_id), {key: leaf for leaf, key in enumerate(by_id)}

    keys = dict.fromkeys(key for category in categories for key in category)
    above = [key for key in keys if {"name", "label"}.isdisjoint(words(key))]
    columns = [[_group(category, key) for category in by_id.values()] for key in above]
    ranks = [above[at] for at in rank_columns(above, columns) if any(columns[at])]
    paths: dict[str, NodePath] = {}
    for key, category in by_id.items():
        lineage = [_group(category, rank) for rank in ranks]
        while lineage and not lineage[-1]:
            lineage.pop()
        paths[key] = (*lineage, _text(category, "name") or key)
    uses = Counter(paths.values())
    paths = {key: (*path[:-1], f"{path[-1]} ({key})") if uses[path] > 1 else path for key, path in paths.items()}
    aliases = {path: [key] for key, path in paths.items()}
    tree = Hierarchy.from_paths(paths.values(), aliases=aliases, level_names=[*ranks, "name"])
    return tree, {key: node for node, (key,) in tree.aliases.items()}


def are_inaturalist(categories: Sequence[Any]) -> bool:
    """Whether these categories have every rank from kingdom to genus."""
    return all(isinstance(item, Mapping) and {"id", "name", *INATURALIST_RANKS[:-1]} <= {*item} for item in categories)


def _inaturalist_tree(by_id: Mapping[str, Category]) -> Hierarchy:
    """Its "supercategory" is no rank, and its folders bear a name of their own."""
    paths = [(*(_text(item, rank) for rank in INATURALIST_RANKS[:-1]), key) for key, item in by_id.items()]
    folders = (_text(item, "image_dir_name") for item in by_id.values())
    aliases = {path: [folder] for path, folder in zip(paths, folders, strict=True) if folder}
    tree = Hierarchy.from_paths(paths, aliases=aliases, level_names=INATURALIST_RANKS)
    return renamed(tree, {leaf: _text(item, "name") or key for leaf, (key, item) in enumerate(by_id.items())})


def _group(category: Category, key: str) -> str:
    text = _text(category, key)
    return "" if text.casefold() in ("none", "nan") else text


def _text(category: Category, key: str) -> str:
    value = category.get(key)
    return str(value).strip() if isinstance(value, str | int | float) else ""
