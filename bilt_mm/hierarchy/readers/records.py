"""JSON and YAML that is not nested: records, index maps and lists, which are read as rows or as edges."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from bilt_mm.hierarchy.readers import separators, values
from bilt_mm.hierarchy.readers.cells import Row, cell
from bilt_mm.hierarchy.readers.doubts import Options, typed
from bilt_mm.hierarchy.readers.graph import Graph
from bilt_mm.hierarchy.readers.headings import is_heading, names_lineage, names_rank, words
from bilt_mm.hierarchy.readers.rank_order import Grid
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.readers.table import tree_of_rows
from bilt_mm.hierarchy.tree import Hierarchy

NAME_KEYS = ("name", "Name", "label", "title")
ID_KEYS = ("id", "LabelName", "wnid")
MORE_NAME_KEYS = ("value", "text", "display_name", "displayName")
# No id is padded, so none can equal this.
ROOT = " (top) "

_CLASS_LISTS = ("categories", "id2label", "names", "classes", "class_names", "labels", "label2id", "class_to_idx")
_ALSO_GROUPS = ("tree", "data", "items", "results", "nodes")
_WRAPPERS = (*_CLASS_LISTS, "taxonomy", "hierarchy", *_ALSO_GROUPS)
_CHILD_WORD = re.compile(r"child(ren)?|kids|sub\w*|narrower|hyponyms?|items|nodes|members")
_PARENT_WORD = re.compile(r"parents?|broader|hypernyms?|pid")
_NO_PARENT = {"0", "-1", "#"}


def unwrapped(source: Source, document: Any) -> Any:
    """The classes of a file that also holds settings or annotations, as those of COCO, YOLO and Hugging Face do."""
    if not isinstance(document, dict) or any(isinstance(document.get(key), str) for key in ID_KEYS):
        return document
    for key in (*_WRAPPERS, *document):
        held = document.get(key)
        if not held or not isinstance(held, dict | list) or not (key in _WRAPPERS or len(document) == 1):
            continue
        others = [value for other, value in document.items() if other != key]
        alone = not any(isinstance(other, list) for other in others)
        if key not in _WRAPPERS:
            fits = _are_rows(held)
        elif isinstance(held, dict):
            fits = (
                values.are_indices(held)
                or _maps_to_indices(held)
                or (bool(others) and _are(str | bool, others) and key not in _ALSO_GROUPS)
            )
        elif _are_records(held):
            are_fields = all(_name_key(item) or sum(map(is_heading, item)) > 1 for item in held)
            fits = are_fields and (alone or key == "categories")
        else:
            fits = key in _CLASS_LISTS and _are(str | bool, others)
        if fits or (key == "names" and not {"nc", "train", "val"}.isdisjoint(document)):
            source.notes["key"] = key
            return held
    return document


def read_flat(source: Source, document: Any, table: dict[str, Any]) -> Hierarchy | Graph | None:
    """The tree, or None if the document is nested. ``table`` holds the user's options for tables."""
    if isinstance(document, dict) and _are_records(list(document.values())) and _has_fields(document):
        key = "id" if values.are_ids(document) or any(map(_name_key, document.values())) else "name"
        document = [{key: name, **record} for name, record in document.items()]
    if _are_records(document):
        return _read_records(source, document, table)
    header: Row = ()
    if isinstance(document, dict):
        rows = _rows_of_mapping(source, document, bool(table))
        if rows and (values.are_ids(document) or _maps_to_indices(document)):
            numbered = values.are_numbers([row[0] for row in rows])
            table = {"index_column": 0, **table} if numbered else {"alias_columns": 0, **table}
    elif document and _are(str, document) and (table or _are_paths(document)):
        rows = [(text.strip(),) for text in document]
    else:
        rows = _rows_of_lists(document)
        if (
            rows
            and len(rows) > 1
            and len(rows[0]) > 1
            and all(map(names_rank, rows[0]))
            and not names_rank(cell(rows[1], 0))
        ):
            header, *rows = rows
        elif rows and not table and not any(_number_rows(rows, at) for at in (0, -1)):
            return None
    return _read_rows(source, header, rows, table) if rows else None


def names_children(key: str) -> bool:
    return any(map(_CHILD_WORD.fullmatch, words(key)))


def graph_of(source: Source, edges: Iterable[tuple[str, str]], names: dict[str, str]) -> Graph:
    """Classes are in order of first mention."""
    graph = Graph(source)
    for parent, child in edges:
        graph.add(parent, child)
    graph.names = {node: name for node, name in names.items() if name != node}
    graph.leaves = graph.childless()
    return graph


def _read_rows(source: Source, header: Row, rows: list[Row], table: dict[str, Any]) -> Hierarchy:
    # The rows have no lines, which errors leave out for numbers below 1.
    return tree_of_rows(source, header, {-at: row for at, row in enumerate(rows)}, **table)


def _are_paths(texts: list[str]) -> bool:
    """Names of which only some hold a slash, or which do not start alike, are a flat list."""
    mark = separators.held_mark(texts, shared=True) or separators.held_mark(texts, [" > "])
    if mark in separators.SLASHES and separators.stray_slash(texts, mark):
        return all(mark in text for text in texts)
    return bool(mark)


def _rows_of_mapping(source: Source, mapping: dict[str, Any], wanted: bool) -> list[Row] | None:
    """Rows that start with the key or the index; None if the keys are groups."""
    are_classes = values.are_indices(mapping) and source.notes.get("key") in ("names", "id2label")
    if are_classes and None in mapping.values():
        raise source.error(f"Class {next(key for key in mapping if mapping[key] is None)} has no name.")
    if _maps_to_indices(mapping) and not are_classes:
        # Between two counts, only a key like "label2id" says which is the index.
        is_plain = "key" in source.notes or not values.are_indices(mapping)
        return [(index, name) for name, index in mapping.items()] if is_plain else None
    if mapping and _are(str, mapping.values()):
        is_lookup = values.are_ids(mapping) and not values.are_ids(mapping.values())
        is_lookup = is_lookup and len(set(mapping.values())) > 2 / 3 * len(mapping)
        return list(mapping.items()) if wanted or are_classes or is_lookup else None
    lists = _rows_of_lists(list(mapping.values()))
    if not lists or not all(lists) or not (wanted or _are_lineages(source, mapping, lists)):
        return None
    return [(key, *row) for key, row in zip(mapping, lists, strict=True)]


def _are_lineages(source: Source, keys: Collection[str], lists: list[Row]) -> bool:
    """Whether each list describes the class of its key, and is not a group's members."""
    as_groups: Options = {"children_key": "children"}
    width = len(lists[0]) if len({*map(len, lists)}) == 1 < len(lists) else 0
    # The members of two groups do not start alike, but lineages do.
    start_alike = len({row[0] for row in lists}) < len(lists)
    if not values.are_ids(keys):
        ends_in_key = all(key == row[-1] for key, row in zip(keys, lists, strict=True))
        are_shared = width > 1 and 1 < len({row[-1] for row in lists}) == len(set(lists)) < len(lists)
        if start_alike and (ends_in_key or are_shared):
            ranks = [*range(1, 1 + max(map(len, lists))), *([] if ends_in_key else [0])]
            message = "The lists could hold each key's ancestors, or its children."
            raise source.doubt(message, [{"columns": ranks}, as_groups])
        return False
    names = [name for row in lists for name in row]
    if len(set(lists)) <= 2 / 3 * len(lists) or (values.are_ids(names) and not start_alike):
        return False
    has_codes = any(values.are_codes([row[at] for row in lists]) for at in range(width))
    counted = values.are_indices(keys)
    if (counted or values.are_codes(keys)) and (start_alike or has_codes) and not values.are_numbers(names):
        return True
    message = "Each key could be a class's index with its path, or a group with its members."
    if start_alike or (counted and width):
        raise source.doubt(message, [{"index_column": 0}, as_groups])
    if counted:
        source.warn(f"{message} It is read as a group. If not, give index_column=0; {typed(as_groups)} silences this.")
    return False


def _rows_of_lists(lists: list[Any]) -> list[Row] | None:
    if _are(list, lists) and all(_are(str | None, row) for row in lists):
        return [tuple((text or "").strip() for text in row) for row in lists]
    return None


def _number_rows(rows: list[Row], at: int) -> bool:
    """Whether the column has another id in each row, beside names."""
    cells = [row[at] for row in rows if len(row) > 1]
    is_id = values.are_indices(cells) or (at == 0 and values.are_codes(cells))
    return is_id and len(set(cells)) == len(rows) > 2 and not values.are_ids([row[-1 - at] for row in rows])


def _read_records(source: Source, records: list[dict[str, Any]], table: dict[str, Any]) -> Hierarchy | Graph | None:
    records = list(map(_with_ranks_unpacked, records))
    keys = list(dict.fromkeys(key for record in records for key in record))
    shared = set(records[0]).intersection(*records)
    is_coco = "supercategory" in keys or (
        source.notes.get("key") == "categories" and not any(map(names_children, keys))
    )
    if shared and not table and (graph := linked(source, records)):
        return graph
    if not table and is_coco and all({"id", "name"} <= record.keys() for record in records):
        return _categories(source, records, keys)
    lists = {key for record in records for key, value in record.items() if value and isinstance(value, list | dict)}
    lineages = {key for key in lists if names_lineage(key)}
    is_nested = any(map(names_children, lists)) or (lists - lineages and len(keys) - len(lists) < 2)
    names_alone = all(key in (*NAME_KEYS, *ID_KEYS) or (names_children(key) and not names_rank(key)) for key in keys)
    is_record = len(shared) > (len(records) == 1) and len(keys) > 1 and (len(records) > 1 or any(map(is_heading, keys)))
    if not table and (is_nested or names_alone or not is_record or _hold_lists(records, lists - lineages)):
        return None
    header = tuple(key for key in keys if key not in lists - lineages)
    return _read_rows(source, header, [tuple(_cell(record.get(key)) for key in header) for record in records], table)


def _with_ranks_unpacked(record: dict[str, Any]) -> dict[str, Any]:
    """A record may keep its ranks in a mapping of their own, such as ``"taxonomy": {"genus": "Parus"}``."""
    key = next((key for key, value in record.items() if isinstance(value, dict) and names_lineage(key)), None)
    return {**record[key], **{other: record[other] for other in record if other != key}} if key else record


def _hold_lists(records: list[dict[str, Any]], keys: set[str]) -> bool:
    """Whether one of the keys may hold children, as "species" does."""
    return any(names_rank(key) or any(_are_records(record.get(key)) for record in records) for key in keys)


def linked(source: Source, records: Any, children_key: str | None = None) -> Graph | None:
    """Records that name their parents, or list their children, by what another key holds."""
    if not _are_records(records):
        return None
    unnamed = []
    for key in [children_key] if children_key else dict.fromkeys(key for record in records for key in record):
        held = [record.get(key) for record in records]
        upward = not children_key and any(map(_PARENT_WORD.fullmatch, words(key)))
        links: list[list[Any]] = [value if isinstance(value, list) else [value] for value in held]
        if not (upward or any(isinstance(value, list) for value in held)) or not all(
            _are(str | None, link) for link in links
        ):
            continue
        targets = {target for link in links for target in link if target}
        columns = {own: [_cell(record.get(own)) for record in records] for own in records[0] if own != key}
        own = max(columns, key=lambda other: (len(targets.intersection(columns[other])), other in ID_KEYS), default="")
        ids = columns.get(own, [])
        targets -= _NO_PARENT - set(ids)
        unknown = targets - set(ids)
        if unknown == targets or not all(ids):
            continue
        if not (upward or children_key or names_children(key)):
            unnamed += [] if unknown else [key]
            continue
        if values.are_ids(unknown):
            raise source.error(f"{key!r} refers to {min(unknown)!r}, which is no record's {own!r}.")
        pairs = [(node, other) for node, link in zip(ids, links, strict=True) for other in link if other in targets]
        # Groups may go without a record. Children without one may be plain names, of which one is also a group's.
        if unknown and not upward and (children_key or len(targets - unknown) < 2):
            continue
        names = {node: _cell(record.get(_name_key(record))) or node for node, record in zip(ids, records, strict=True)}
        edges = [(other, node) if upward else (node, other) for node, other in pairs if other != node]
        source.notes["parents" if upward else "children"] = f"{key}, which refers to {own}"
        return graph_of(source, [*(("", node) for node in ids), *edges], names)
    if unnamed:
        message = f"{unnamed[0]!r} lists other records, which could be children."
        raise source.doubt(message, [{"children_key": key} for key in unnamed], remedy="If not, give columns=.")
    return None


def _categories(source: Source, records: list[dict[str, Any]], keys: list[str]) -> Hierarchy:
    """COCO and its kin: ``name`` is the class, and ``supercategory`` or the keys of ranks lie above it."""
    ranks = tuple(key for key in keys if names_rank(key) and not {"name", "label"} & {*words(key)})
    rows = [tuple(re.sub(r"(?i)^none$", "", _cell(record.get(key))) for key in ranks) for record in records]
    order = Grid(ranks, rows).ordered([at for at in range(len(ranks)) if any(row[at] for row in rows)])
    lineages = []
    for record, row in zip(records, rows, strict=True):
        above = [row[at] for at in order]
        while above and not above[-1]:
            above.pop()
        lineages.append((_cell(record["id"]), *above, _cell(record["name"])))
    header = ("id", *(ranks[at] for at in order), "name")
    table = {"columns": range(1, len(header)), "index_column": 0, "missing": [], "fill_down": False}
    return _read_rows(source, header, lineages, table)


def _name_key(record: dict[str, Any]) -> str:
    likely = (key for key in record if words(key)[-1:] == ["name"] and not _PARENT_WORD.fullmatch(words(key)[0]))
    return next((key for key in (*NAME_KEYS, *MORE_NAME_KEYS, *likely) if isinstance(record.get(key), str)), "")


def _has_fields(mapping: dict[str, Any]) -> bool:
    """Whether the inner keys head fields, and are not classes."""
    first, *others = mapping.values()
    shared = [key for key in set(first).intersection(*others) if is_heading(key) or names_children(key)]
    return bool(others) and any(
        isinstance(first[key], str) or _are(str, first[key] or [0])
        for key in shared
        if not isinstance(first[key], bool)
    )


def _maps_to_indices(mapping: dict[str, Any]) -> bool:
    indices = list(mapping.values())
    return _are(str, indices) and values.are_indices(indices) and len(set(indices)) == len(indices) > 1


def _are_rows(items: Any) -> bool:
    """Whether these are records with the same several keys, none of them a node's name."""
    keys = {tuple(item) for item in items} if _are_records(items) else set()
    return len(keys) == 1 < min(len(items), len(items[0])) and not any(key in NAME_KEYS for key in items[0])


def _are_records(items: Any) -> bool:
    return isinstance(items, list) and bool(items) and _are(dict, items)


def _are(kind: Any, items: Iterable[Any]) -> bool:
    return all(isinstance(item, kind) for item in items)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return " > ".join(map(_cell, value))
    return "" if value is None or isinstance(value, dict) else str(value).strip()
