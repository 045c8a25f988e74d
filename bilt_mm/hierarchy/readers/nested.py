"""Nested JSON and YAML: names that hold their children, or records with a list of children."""

import re
from typing import Any

from bilt_mm.hierarchy.limits import MAX_DEPTH
from bilt_mm.hierarchy.readers.documents import load_json, load_yaml
from bilt_mm.hierarchy.readers.edges import evidently_edges
from bilt_mm.hierarchy.readers.graph import Graph
from bilt_mm.hierarchy.readers.inaturalist import categories_tree, holds_categories
from bilt_mm.hierarchy.readers.names import renamed
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.tree import Hierarchy, NodePath

_NAME_KEYS = ("name", "Name", "label", "title")
_ID_KEYS = ("id", "LabelName", "wnid")
_CHILDREN_KEYS = ("children", "Children", "Subcategory", "subcategories", "subclasses")
# Open Images lists a car's wheel as its Part, which is no kind of car.
_NOT_CHILDREN = "Part"
# No id is padded, so none can equal this.
_ROOT = " (top) "
_METADATA = re.compile(r"[_$].*|version|description|comment|licen[cs]e|author|date", re.IGNORECASE)


def read_json(source: Source, *, name_key: str | None = None, children_key: str | None = None) -> Hierarchy | Graph:
    document = load_json(source)
    if not (name_key or children_key) and holds_categories(document):
        return categories_tree(source, document)
    return _Walk(source, name_key, children_key).read(document)


def read_yaml(source: Source, *, name_key: str | None = None, children_key: str | None = None) -> Hierarchy | Graph:
    return _Walk(source, name_key, children_key).read(load_yaml(source))


class _Walk:
    """Collects the path of every node. A record with an id is known by that id."""

    def __init__(self, source: Source, name_key: str | None, children_key: str | None) -> None:
        self.source = source
        self.name_keys = (name_key,) if name_key else _NAME_KEYS
        self.children_keys = (children_key,) if children_key else _CHILDREN_KEYS
        self.children_key_given = bool(children_key)
        self.paths: dict[NodePath, None] = {}
        self.names_of_ids: dict[NodePath, str] = {}
        self.has_children_key = False
        self.other_keys: dict[str, None] = {}

    def read(self, document: Any) -> Hierarchy | Graph:
        if not isinstance(document, dict | list):
            raise self.source.error("The file holds one value, not a tree. Is it another format= ?")
        if isinstance(document, list) and document and all(isinstance(item, list) for item in document):
            return self._listed_paths(document)
        if isinstance(document, dict):
            self._refuse_lookup_table(document)
        top: Any = document[0] if isinstance(document, list) and len(document) == 1 else document
        is_root = isinstance(top, dict) and any(isinstance(top.get(key), list) for key in self.children_keys)
        if is_root and (self._is_record(top) or len(top) == 1):
            self._visit(self._children(top, ()), ())
        else:
            self._visit(document, ())
        if self.other_keys and not (self.has_children_key or self.children_key_given):
            raise self.source.error(
                f"No record lists children, and {list(self.other_keys)[:5]} would be ignored. Give the key "
                "that holds them as children_key=. Save records with a key for each rank as a table."
            )

        names = {path[-1]: name for path, name in self.names_of_ids.items()}
        if names and len(self.names_of_ids) == len(self.paths) and self._ids_are_global(names):
            return self._graph(names)
        tree = self.source.tree(self.paths)
        if not names:
            return tree
        paths = map(tree.path, range(tree.root))
        return renamed(tree, [self.names_of_ids.get(path, path[-1]) for path in paths])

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
                "list; otherwise remove the value. If these are records, give name_key= and children_key=",
            )
        self._visit(below, path)

    def _visit_record(self, record: dict[str, Any], above: NodePath) -> None:
        name, identifier = _text(record, self.name_keys), _text(record, _ID_KEYS)
        path = self._add(above, identifier or name)
        if identifier:
            self.names_of_ids[path] = name or identifier
        self._visit(self._children(record, path), path)

    def _children(self, record: dict[str, Any], path: NodePath) -> list[Any]:
        held = [record[key] for key in self.children_keys if key in record]
        self.has_children_key |= bool(held)
        for key in record.keys() - {*self.name_keys, *_ID_KEYS, *self.children_keys, _NOT_CHILDREN}:
            self.other_keys[key] = None
            lists_records = isinstance(record[key], list) and any(isinstance(item, dict) for item in record[key])
            if lists_records and not (held or self.children_key_given):
                raise self._error(path, f"{key!r} may hold the children. Say which key does with children_key=")
        return [child for value in held for child in (value if isinstance(value, list) else [value])]

    def _is_record(self, mapping: dict[str, Any]) -> bool:
        return bool(_text(mapping, (*self.name_keys, *_ID_KEYS)))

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

    def _graph(self, names: dict[str, str]) -> Graph:
        graph = Graph(self.source)
        for path in self.paths:
            graph.add(path[-2] if len(path) > 1 else _ROOT, path[-1])
        graph.names = {node: name for node, name in names.items() if name != node}
        graph.leaves = graph.childless()
        return graph

    def _listed_paths(self, lists: list[list[Any]]) -> Hierarchy:
        if not all(name is None or isinstance(name, str) for names in lists for name in names):
            raise self.source.error("A list of lists must be a list of paths, each made of names alone.")
        paths = [tuple((name or "").strip() for name in names) for names in lists]
        if max(map(len, paths)) == 2:
            self._refuse_edges(paths)
        return self.source.tree(dict.fromkeys(paths))

    def _refuse_lookup_table(self, document: dict[str, Any]) -> None:
        """Refuse ``{child: parent}`` and ``{parent: [children]}``, which look nested and are not."""
        if self._is_record(document):
            return
        values = list(document.values())
        if all(isinstance(value, str) and value for value in values) and len(set(values)) < len(values):
            raise self.source.error(
                "This looks like a map from each class to its group. Write it as {group: [classes]}, or put "
                "each value in a list if it is a child."
            )
        lists = {key: value if isinstance(value, list) else [value] for key, value in document.items()}
        self._refuse_edges([(key, item) for key in lists for item in lists[key] if isinstance(item, str)])

    def _refuse_edges(self, pairs: list[NodePath]) -> None:
        if not self.children_key_given and evidently_edges(pairs):
            raise self.source.error(
                "Names at the top also occur as children, so these look like edges. Save them as an edge "
                "list, or give children_key='children' to read the nesting as it stands."
            )

    def _error(self, path: NodePath, problem: str) -> Exception:
        return self.source.error(f"At {' > '.join(path) or 'the top'!r}, {problem}.")


def _text(record: dict[str, Any], keys: tuple[str, ...]) -> str:
    return next((record[key].strip() for key in keys if isinstance(record.get(key), str)), "")
