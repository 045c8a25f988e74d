"""Nodes known by id, which may have several parents, and the tree that they give."""

import difflib
import graphlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from bilt_mm.hierarchy.limits import MAX_DEPTH, MAX_LEAVES, MAX_NODES
from bilt_mm.hierarchy.matching import simplified
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.tree import Hierarchy, NodePath

RULES = ("first", "deepest", "shallowest")
# Each is compared with every node, so their number is bounded.
_SUSPECT_TOPS = 5


class Graph:
    """A directed graph of ids.

    Attributes:
        parents: Each node's parents in the order listed, with the line that lists each.
        names: Readable names of some nodes.
        leaves: The nodes without children in class order, once the reader has set them.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.parents: dict[str, dict[str, int | None]] = {}
        self.names: dict[str, str] = {}
        self.leaves: list[str] = []

    def add(self, parent: str, child: str, line: int | None = None) -> None:
        """Add an edge, or only the child if the parent is empty."""
        parents = self.parents.setdefault(child, {})
        if parent:
            parents.setdefault(parent, line)
            self.parents.setdefault(parent, {})
        if len(self.parents) > MAX_NODES:
            raise self.source.error(f"The tree has more than {MAX_NODES:,} nodes, which is the limit.", line)

    def childless(self) -> list[str]:
        """The nodes without children, in order of first mention."""
        inner = {parent for parents in self.parents.values() for parent in parents}
        return [node for node in self.parents if node not in inner]

    def tree(self, classes: Sequence[str] | None, rule: str | None) -> Hierarchy:
        """The tree of ids above ``classes``, by default the leaves. A single top node is its root."""
        if rule is not None and rule not in RULES:
            raise self.source.error(f"multiple_parents={rule!r} must be one of {', '.join(map(repr, RULES))}.")
        wanted = self.leaves if classes is None else classes
        if len(wanted) > MAX_LEAVES:
            raise self.source.error(f"The tree has more than {MAX_LEAVES:,} leaves, which is the limit.")
        # A cycle has no leaf to be reached from, so without classes every node is looked at.
        nodes = self._parents_first(self.parents if classes is None else classes)
        if rule is None:
            self._refuse_multiple_parents(nodes)

        paths: dict[str, NodePath] = {}
        for node in nodes:
            options = [paths[parent] for parent in self.parents[node]] or [()]
            above = options[0] if rule in (None, "first") else (max if rule == "deepest" else min)(options, key=len)
            if len(above) > MAX_DEPTH:
                line = self.parents[node][above[-1]]
                raise self.source.error(f"{node!r} lies deeper than the limit of {MAX_DEPTH} levels.", line)
            paths[node] = (*above, node)
        kept = [paths[node] for node in wanted]
        tops = Counter(path[0] for path in kept)
        if len(tops) > 1:
            self._warn_of_misspelt_parent(sorted(tops, key=tops.__getitem__)[:_SUSPECT_TOPS], paths)
        elif any(len(path) > 1 for path in kept):
            kept = [path[1:] for path in kept if len(path) > 1]
        return self.source.tree(dict.fromkeys(kept))

    def _parents_first(self, starts: Iterable[str]) -> list[str]:
        """These nodes and all their ancestors."""
        reached, waiting = {}, list(starts)
        while waiting:
            node = waiting.pop()
            if node not in reached:
                reached[node] = self.parents[node]
                waiting.extend(reached[node])
        try:
            return list(graphlib.TopologicalSorter(reached).static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1]
            shown = cycle if len(cycle) <= 10 else [*cycle[:8], "...", cycle[-1]]
            raise self.source.error(
                f"The edges form a cycle: {' > '.join(shown)}. Remove one of them.",
                self.parents[cycle[1]][cycle[0]],
            ) from None

    def _refuse_multiple_parents(self, nodes: list[str]) -> None:
        shared = [node for node in nodes if len(self.parents[node]) > 1]
        if shared:
            parents = self.parents[shared[0]]
            listed = ", ".join(map(self._label, list(parents)[:5]))
            more = f", as have {len(shared) - 1:,} more nodes" if len(shared) > 1 else ""
            raise self.source.error(
                f"{self._label(shared[0])} has several parents ({listed}){more}. Keep one with "
                "multiple_parents='first' (as listed), 'deepest' or 'shallowest'.",
                list(parents.values())[1],
            )

    def _warn_of_misspelt_parent(self, tops: list[str], paths: Mapping[str, NodePath]) -> None:
        """A misspelt parent has no parent itself. That cuts its classes off, and makes the root a level."""
        for top in tops:
            # Numbered ids all look alike.
            if re.search(r"\d", top):
                continue
            line = next((parents[top] for parents in self.parents.values() if top in parents), None)
            if line is None:
                continue
            others = (node for node, path in paths.items() if path[0] != top and abs(len(node) - len(top)) <= 2)
            if meant := _spelt_alike(top, others):
                self.source.warn(
                    f"{top!r} has no parent, and is read as a top node. Is it a misspelt {meant!r}? If not, an edge "
                    "from one root to each top node silences this.",
                    line,
                )
                return

    def _label(self, node: str) -> str:
        return f"{node!r} [{self.names[node]}]" if node in self.names else repr(node)


def _spelt_alike(name: str, others: Iterable[str]) -> str | None:
    """One of ``others`` that starts as ``name`` does, and has its letters in another order or nearly its spelling."""
    plain = simplified(name)
    forms = {simplified(other): other for other in others if simplified(other[0]) == plain[:1]}
    alike = [form for form in forms if sorted(form) == sorted(plain)] or difflib.get_close_matches(plain, forms, 1, 0.8)
    return forms[alike[0]] if alike else None
