"""Nested JSON and YAML: names that hold their children, or records with a list of children."""

import re
from typing import Any

from bilt_mm.hierarchy.limits import MAX_DEPTH
from bilt_mm.hierarchy.readers import records
from bilt_mm.hierarchy.readers.documents import load_json, load_yaml
from bilt_mm.hierarchy.readers.graph import Graph
from bilt_mm.hierarchy.readers.headings import names_rank
from bilt_mm.hierarchy.readers.inaturalist import categories_tree, holds_categories
from bilt_mm.hierarchy.readers.names import renamed
from bilt_mm.hierarchy.readers.records import ID_KEYS, NAME_KEYS
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.readers.table_columns import as_list
from bilt_mm.hierarchy.readers.values import are_numbers
from bilt_mm.hierarchy.tree import Hierarchy, NodePath

Keys = str | list[str]

_CHILDREN_KEYS = ("children", "Children", "Subcategory", "subcategories", "subclasses")
# Open Images lists a car's wheel as its Part, which is no kind of car.
_NOT_CHILDREN = "Part"
_METADATA = re.compile(r"[_$].*|version|description|comment|licen[cs]e|author|date", re.IGNORECASE)


def read_json(
    source: Source, *, name_key: str | None = None, children_key: Keys | None = None, **more: Any
) -> Hierarchy | Graph:
    """``more`` holds ``direction`` and the options of tables, for a file that is not nested."""
    return _read(source, load_json(source), name_key, children_key, **more)


def read_yaml(
    source: Source, *, name_key: str | None = None, children_key: Keys | None = None, **more: Any
) -> Hierarchy | Graph:
    return _read(source, load_yaml(source), name_key, children_key, **more)


def _read(
    source: Source, document: Any, name_key: str | None, children_key: Keys | None, direction: str = "", **table: Any
) -> Hierarchy | Graph:
    if not isinstance(document, dict | list):
        raise source.error("The file holds one value, not a tree. Is it another format= ?")
    if direction:
        if direction not in ("parent_child", "child_parent") or not (pairs := _pairs(document)):
            raise source.error("direction= must be 'parent_child' or 'child_parent', for pairs or a flat mapping.")
        return records.graph_of(source, pairs if direction == "parent_child" else [(b, a) for a, b in pairs], {})
    if not (name_key or children_key):
        if not table and holds_categories(document):
            return categories_tree(source, document)
        document = records.unwrapped(source, document)
        if read := records.read_flat(source, document, table):
            return read
    elif isinstance(children_key, str) and (linked := records.linked(source, document, children_key)):
        return linked
    if table:
        raise source.error(f"The file is nested, so it has no option {next(iter(table))}=.")
    return _Walk(source, name_key, children_key).read(document)


def _pairs(document: Any) -> list[tuple[str, str]]:
    """The document as edges: its pairs, or each key with each name that it holds."""
    if isinstance(document, list):
        return [(pair[0] or "", pair[1] or "") for pair in document if isinstance(pair, list) and len(pair) == 2]
    lists = {key: value if isinstance(value, list) else [value] for key, value in document.items()}
    return [(key, item) for key in lists for item in lists[key] if isinstance(item, str)]


class _Walk:
    """Collects the path of every node. A record with an id is known by that id."""

    def __init__(self, source: Source, name_key: str | None, children_key: Keys | None) -> None:
        self.source = source
        self.name_keys: tuple[str, ...] = (name_key,) if name_key else NAME_KEYS
        self.children_keys: tuple[str, ...] = tuple(map(str, as_list(children_key))) or _CHILDREN_KEYS
        self.children_key_given = bool(children_key)
        self.paths: dict[NodePath, None] = {}
        self.names_of_ids: dict[NodePath, str] = {}
        self.has_children_key = False
        self.other_keys: dict[str, None] = {}
        self.list_keys: set[str] = set()

    def read(self, document: Any) -> Hierarchy | Graph:
        if isinstance(document, list) and document and all(isinstance(item, list) for item in document):
            return self._listed_paths(document)
        self._learn_keys(document)
        if isinstance(document, dict):
            self._refuse_lookup_table(document)
        top: Any = document[0] if isinstance(document, list) and len(document) == 1 else document
        is_root = isinstance(top, dict) and any(isinstance(top.get(key), list) for key in self.children_keys)
        if is_root and (self._is_record(top) or len(top) == 1):
            self._visit(self._children(top, ()), ())
        else:
            self._visit(document, ())
        if self.other_keys and not (self.has_children_key or self.children_key_given):
            raise self.source.doubt(
                f"No record lists children, and {list(self.other_keys)[:5]} would be ignored.",
                [{"children_key": key} for key in self.other_keys if key in self.list_keys],
            )

        if self.has_children_key:
            self.source.notes["children"] = "as the records list them"
        names = {path[-1]: name for path, name in self.names_of_ids.items()}
        if names and len(self.names_of_ids) == len(self.paths) and self._ids_are_global(names):
            edges = ((path[-2] if len(path) > 1 else records.ROOT, path[-1]) for path in self.paths)
            return records.graph_of(self.source, edges, names)
        tree = self.source.tree(self.paths)
        if not names:
            return tree
        paths = map(tree.path, range(tree.root))
        return renamed(tree, [self.names_of_ids.get(path, path[-1]) for path in paths])

    def _learn_keys(self, document: Any) -> None:
        """Find the keys of names and of children, level by level, where the records use none of the usual ones."""
        level = document if isinstance(document, list) else [document]
        while level := [item for item in level if isinstance(item, dict)]:
            texts = [key for key in level[0] if all(isinstance(item.get(key), str) for item in level)]
            ids = [key for key in texts if key in ID_KEYS]
            named = any(key in self.name_keys for key in texts)
            named = named or any(not are_numbers([item[key] for item in level]) for key in ids)
            held = self._keys_of_children(level, named)
            # One mapping of a name and a list may be two groups.
            are_records = len(level) > 1 or self.has_children_key or any(map(records.names_children, held))
            if not (texts and are_records) or len(held) > 1:
                return
            if not named and (held or self.name_keys != NAME_KEYS):
                texts = [key for key in records.MORE_NAME_KEYS if key in texts][:1] or sorted({*texts} - {*ids})
                if len(texts) > 1:
                    raise self.source.doubt("Several keys could hold the names.", [{"name_key": key} for key in texts])
                self.name_keys += tuple(texts)
            self.children_keys += tuple(key for key in held if key not in self.children_keys)
            self.has_children_key |= bool(held)
            level = [child for item in level for key in held if isinstance(item.get(key), list) for child in item[key]]

    def _keys_of_children(self, level: list[dict[str, Any]], named: bool) -> list[str]:
        lists = [(key, value) for item in level for key, value in item.items() if isinstance(value, list)]
        keys = [key for key, _ in lists if key in self.children_keys]
        if not self.children_key_given:
            keys = keys or [key for key, _ in lists if records.names_children(key) or names_rank(key)]
            # Beside a name, a list of records may as well hold pictures or attributes.
            if not (keys or named):
                keys = [key for key, value in lists if any(isinstance(child, dict) for child in value)]
        return list(dict.fromkeys(keys))

    def _visit(self, value: Any, above: NodePath, in_list: bool = False) -> None:
        if isinstance(value, list):
            if in_list:
                raise self._error(above, "a list lies directly in a list. Give the inner one a name")
            for item in value:
                self._visit(item, above, in_list=True)
        elif isinstance(value, dict) and self._is_record(value):
            self._visit_record(value, above)
        elif isinstance(value, dict):
            for name, below in value.items():
                self._visit_entry(name, below, above)
        elif value not in (None, ""):
            self._add(above, value)

    def _visit_entry(self, name: str, below: Any, above: NodePath) -> None:
        path = self._add(above, name)
        if isinstance(below, str) and (re.fullmatch(r"0|[1-9]\d*", below) or _METADATA.fullmatch(name)):
            raise self._error(
                path,
                f"the value {below[:40]!r} could be a child, or an index, count or note. Put a child in a "
                "list; otherwise remove the value",
            )
        self._visit(below, path)

    def _visit_record(self, record: dict[str, Any], above: NodePath) -> None:
        name, identifier = _text(record, self.name_keys), _text(record, ID_KEYS)
        path = self._add(above, identifier or name)
        if identifier:
            self.names_of_ids[path] = name or identifier
        self._visit(self._children(record, path), path)

    def _children(self, record: dict[str, Any], path: NodePath) -> list[Any]:
        held = [record[key] for key in self.children_keys if key in record]
        self.has_children_key |= bool(held)
        for key in record.keys() - {*self.name_keys, *ID_KEYS, *self.children_keys, _NOT_CHILDREN}:
            self.other_keys[key] = None
            if isinstance(record[key], list):
                self.list_keys.add(key)
                # The user may mean to stop above these, but an offer that follows one key down must not.
                follows = self.source.is_trial and self.children_keys != ("children",)
                is_settled = held or (self.children_key_given and not follows)
                if any(isinstance(item, dict) for item in record[key]) and not is_settled:
                    message = f"At {' > '.join(path) or 'the top'!r}, {key!r} may hold the children."
                    readings: Any = [[*self.children_keys, key]] if self.children_key_given else [key, "children"]
                    raise self.source.doubt(message, [{"children_key": keys} for keys in readings])
        return [child for value in held for child in (value if isinstance(value, list) else [value])]

    def _is_record(self, mapping: dict[str, Any]) -> bool:
        return bool(_text(mapping, (*self.name_keys, *ID_KEYS)))

    def _add(self, above: NodePath, name: Any) -> NodePath:
        if not isinstance(name, str) or not name.strip():
            raise self._error(above, f"{name!r} is not a name. Write names as text")
        if len(above) == MAX_DEPTH:
            raise self.source.error(f"The nesting is deeper than the limit of {MAX_DEPTH} levels.")
        path = (*above, name.strip())
        self.paths[path] = None
        return path

    def _ids_are_global(self, names: dict[str, str]) -> bool:
        """False where each list numbers its own records, so that one id has several names."""
        return all(names[path[-1]] == name for path, name in self.names_of_ids.items())

    def _listed_paths(self, lists: list[list[Any]]) -> Hierarchy:
        if not all(name is None or isinstance(name, str) for names in lists for name in names):
            raise self.source.error("A list of lists must be a list of paths, each made of names alone.")
        return self.source.tree(dict.fromkeys(tuple((name or "").strip() for name in names) for names in lists))

    def _refuse_lookup_table(self, document: dict[str, Any]) -> None:
        """Refuse ``{child: parent}``, which looks nested and is not."""
        if self._is_record(document):
            return
        values = list(document.values())
        if all(isinstance(value, str) and value for value in values) and len(set(values)) < len(values):
            remedy = "If each value is a child of its key, put it in a list."
            message = "This looks like a map from each class to its group."
            raise self.source.doubt(message, [{"direction": "child_parent"}], remedy=remedy)

    def _error(self, path: NodePath, problem: str) -> Exception:
        return self.source.error(f"At {' > '.join(path) or 'the top'!r}, {problem}.")


def _text(record: dict[str, Any], keys: tuple[str, ...]) -> str:
    return next((record[key].strip() for key in keys if isinstance(record.get(key), str)), "")
