"""Matching a data set's classes to the nodes of a tree, by name and never by position."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from string import ascii_lowercase
from typing import TYPE_CHECKING

from bilt_mm.errors import ClassMatchError

if TYPE_CHECKING:
    from bilt_mm.hierarchy.tree import Hierarchy

ClassKey = str | Sequence[str]
"""A name, an alias, a path of names, or a path written ``A/B`` or ``A > B``."""

NO_NODE = -1
_SHOWN = 5


def match_classes(
    tree: Hierarchy,
    classes: Sequence[ClassKey],
    class_map: Mapping[str, ClassKey] | None = None,
    allow_missing: bool = False,
    are_leaves: bool = False,
) -> list[int]:
    """The node of each class.

    A class is looked up exactly, and failing that without regard to case, Unicode form, and the difference
    between spaces, hyphens and underscores. A name borne by a leaf and by an inner node means the leaf if
    the inner node is its ancestor, or if the classes are then just the tree's leaves.

    Args:
        tree: The tree.
        classes: The data set's classes.
        class_map: What the tree calls some of the classes. A path is keyed as ``A/B``.
        allow_missing: Give ``NO_NODE`` for a class that the tree lacks, instead of an error.
        are_leaves: The classes are known to be leaves, even if they are not all of them.

    Raises:
        ClassMatchError: A class is missing or ambiguous, or two classes fall on one node unintentionally.
    """
    index = _Index(tree)
    class_map = class_map or {}
    labels = [display_name(key) for key in classes]
    found = [index.lookup(class_map.get(label, key)) for label, key in zip(labels, classes, strict=True)]
    leaves = [[node for node in nodes if node < tree.num_classes] for nodes in found]
    are_leaves = are_leaves or len({leaf for nodes in leaves for leaf in nodes}) == tree.num_classes
    if are_leaves and all(leaf_nodes for nodes, leaf_nodes in zip(found, leaves, strict=True) if nodes):
        found = leaves

    missing = [label for label, nodes in zip(labels, found, strict=True) if not nodes]
    if missing and not allow_missing:
        raise ClassMatchError(
            f"{describe_missing(tree, missing)}\nAdd them to the tree or correct their names. For a data set, "
            "HierarchicalDataset can also rename them (class_map=) or leave them out (drop_missing=True)."
        )
    for label, nodes in zip(labels, found, strict=True):
        if len(nodes) > 1:
            paths = [display_name(tree.path(node)) for node in nodes[:_SHOWN]]
            raise ClassMatchError(
                f"Class {label!r} could be any of {', '.join(map(repr, paths))}. Name the class by its id or "
                f"path, or give HierarchicalDataset class_map={{{label!r}: {paths[0]!r}}}."
            )
    matched = [nodes[0] if nodes else NO_NODE for nodes in found]
    _refuse_collisions(tree, labels, matched, class_map)
    return matched


def candidates(tree: Hierarchy, classes: Sequence[ClassKey]) -> list[list[int]]:
    """The nodes that each class could be, as :func:`match_classes` looks them up."""
    return list(map(_Index(tree).lookup, classes))


def display_name(key: ClassKey) -> str:
    """A class key as text: a path becomes ``A/B``."""
    return "/".join(key) if isinstance(key, list | tuple) else str(key)


def simplified(name: str) -> str:
    """The form in which ``Granny_Smith`` equals ``granny smith``."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").replace("-", " ").split())


def bare(name: str) -> str:
    """The form in which two names are likely one, typed twice: ``Sea Birds.`` equals ``seabirds``."""
    return simplified(name).replace(" ", "").rstrip(".,;:")


def typing_slips(labels: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """For each label that is a typing slip away from one of the ``known`` names, that name.

    A slip is a difference in case, accents, spacing or closing punctuation; two neighbouring letters swapped; a letter
    more or less in a word of four or more; or another letter, but not the first, in a word of five or more.

    Example:
        >>> typing_slips(["dog.", "hog", "Parus majer", "Parus minor"], ["dog", "Parus major"])
        {'dog.': 'dog', 'Parus majer': 'Parus major'}
    """
    names = dict.fromkeys(known)
    unknown = [label for label in labels if label not in names]
    spellings = {form: name for name in names for form in (_plain(name), bare(_plain(name)))} if unknown else {}
    slips = {}
    for label in unknown:
        if meant := next(filter(None, map(spellings.get, _respellings(_plain(label)))), None):
            slips[label] = meant
    return slips


def _plain(name: str) -> str:
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name))
    return simplified(unaccented).rstrip(".,;:?! ")


def _respellings(text: str) -> Iterator[str]:
    """The bare form of a label, and all that is one slip away. Numbers and Roman numerals are never slips."""
    yield bare(text)
    for found in re.finditer(r"\b(?![ivx]+\b)[a-z]{3,}\b", text):
        word, before, after = found[0], text[: found.start()], text[found.end() :]
        for at in range(len(word) + 1):
            head, tail = word[:at], word[at:]
            edits = [head + tail[1:2] + tail[:1] + tail[2:]]
            # A short word with another start is another word: "ant" and "pant", "goose" and "moose".
            if head or len(word) > 5:
                edits += [head + letter + tail for letter in ascii_lowercase]
                edits += [head + tail[1:]] if len(word) > 3 else []
            if head and len(word) > 4:
                edits += [head + letter + tail[1:] for letter in ascii_lowercase]
            yield from (before + edit + after for edit in edits)


class _Index:
    """The nodes that a key could mean."""

    def __init__(self, tree: Hierarchy) -> None:
        self.tree = tree

    def lookup(self, key: ClassKey) -> list[int]:
        if isinstance(key, list | tuple):
            return self._by_path(key)
        text = str(key)
        named = self._by_name(text)
        if named:
            return self._without_namesake_ancestors(named)
        path = split_path(text)
        return self._by_path(path) if len(path) > 1 else []

    @cached_property
    def exact(self) -> dict[str, list[int]]:
        return self._nodes_by(str)

    @cached_property
    def loose(self) -> dict[str, list[int]]:
        return self._nodes_by(simplified)

    @cached_property
    def _children(self) -> dict[tuple[int, str], int]:
        return {edge: node for node, edge in enumerate(zip(self.tree.parents[:-1], self.tree.names, strict=False))}

    def _nodes_by(self, form: Callable[[str], str]) -> dict[str, list[int]]:
        nodes = defaultdict(list)
        for node, name in enumerate(self.tree.names[:-1]):
            for text in {form(text) for text in (name, *self.tree.aliases.get(node, ()))}:
                nodes[text].append(node)
        return dict(nodes)

    def _by_name(self, name: str) -> list[int]:
        return self.exact.get(name) or self.loose.get(simplified(name), [])

    def _by_path(self, path: Sequence[str]) -> list[int]:
        """The node at this path, or else the nodes of its last name that its other names do not contradict.

        So a class folder may skip a rank, or sit in a folder that the tree does not know, but
        ``birds/crane`` is never ``machines/crane`` while the tree has ``birds``.
        """
        node: int | None = self.tree.root
        for name in path:
            node = None if node is None else self._children.get((node, name))
        if node is not None:
            # Tables pad a shallow class by repeating its name: Fruit/Lime is their Fruit/Lime/Lime.
            while self.tree.leaf_counts[node] == 1 and (node, self.tree.names[node]) in self._children:
                node = self._children[node, self.tree.names[node]]
            return [node]
        known_above = [set(nodes) for nodes in map(self._by_name, path[:-1]) if nodes]
        return self._without_namesake_ancestors(
            [
                node
                for node in self._by_name(path[-1])
                if all(not nodes.isdisjoint(self.tree.ancestors[node].tolist()) for nodes in known_above)
            ]
        )

    def _without_namesake_ancestors(self, nodes: list[int]) -> list[int]:
        if len(nodes) < 2:
            return nodes
        above = set(self.tree.ancestors[[self.tree.parents[node] for node in nodes]].flatten().tolist())
        return [node for node in nodes if node not in above]


def split_path(text: str) -> list[str]:
    """The names in ``A > B`` or ``A/B``."""
    return [name for name in re.split(r"\s*>\s*" if ">" in text else "/", text) if name]


def describe_missing(tree: Hierarchy, missing: Sequence[str]) -> str:
    """Lines on the classes that a tree lacks, each with the nearest that it has."""
    index, lines = _Index(tree), ["These classes are not in the tree:"]
    for label in missing[:_SHOWN]:
        name = simplified(label.rsplit("/", 1)[-1])
        near = [index.loose[text][0] for text in difflib.get_close_matches(name, index.loose, n=3)]
        paths = ", ".join(repr(display_name(index.tree.path(node))) for node in near)
        lines.append(f"  {label!r}" + (f" (nearest: {paths})" if near else ""))
    if len(missing) > _SHOWN:
        lines.append(f"  and {len(missing) - _SHOWN:,} more")
    return "\n".join(lines)


def _refuse_collisions(tree: Hierarchy, labels: list[str], nodes: list[int], class_map: Mapping[str, ClassKey]) -> None:
    """Two classes share a node only where the user said so: in the tree's aliases, or in ``class_map``."""
    first_label: dict[int, str] = {}
    for label, node in zip(labels, nodes, strict=True):
        if node == NO_NODE:
            continue
        if node in first_label:
            pair = {first_label[node], label}
            declared = not pair.isdisjoint(class_map) or pair <= {
                tree.names[node],
                *tree.aliases.get(node, ()),
            }
            if len(pair) == 1 or not declared:
                raise ClassMatchError(
                    f"The classes {first_label[node]!r} and {label!r} both match "
                    f"{display_name(tree.path(node))!r}. Give each its own node and name it by id or path, or "
                    "merge them on purpose with HierarchicalDataset's class_map=."
                )
        first_label[node] = label
