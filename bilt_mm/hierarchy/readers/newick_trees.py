"""Newick: ``((rye,bap)Bread,(pasty)Pastry);``."""

import re
from itertools import accumulate
from typing import Any

from bilt_mm.hierarchy.limits import MAX_DEPTH
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.tree import Hierarchy, NodePath

_SUPPORT = re.compile(r"[\d./]+")


def read_newick(source: Source) -> Hierarchy:
    newick = source.library("newick")
    text = "\n".join(source.lines.values())
    # The library takes time in proportion to the depth, for each node.
    brackets = re.findall(r"[()]", re.sub(r"'[^']*'|\[[^\]]*\]", "", text))
    if max(accumulate(1 if bracket == "(" else -1 for bracket in brackets), default=0) > MAX_DEPTH:
        raise source.error(f"The nesting is deeper than the limit of {MAX_DEPTH} levels.")
    try:
        roots = newick.loads(text, strip_comments=True)
    except ValueError as error:
        raise source.error(f"This is not valid Newick: {error}. Names with spaces need 'quotes'.") from None
    if len(roots) != 1:
        raise source.error(f"The file holds {len(roots)} trees, not one.")
    # Beside named leaves, a number on an inner node is its support, and siblings may share it.
    numbered = all(_SUPPORT.fullmatch(leaf.name or "") for leaf in roots[0].get_leaves())

    def paths(node: Any) -> list[NodePath]:
        below = [path for child in node.descendants for path in paths(child)]
        name = (node.unquoted_name or "").strip()
        if not (name or below):
            raise source.error("A leaf has no name. Look for a stray comma.")
        if below and (not name or (_SUPPORT.fullmatch(name) and not numbered)):
            name = f"({below[0][-1]} to {below[-1][-1]})"
        return [(name, *path) for path in below or [()]]

    return source.tree(dict.fromkeys(path for child in roots[0].descendants for path in paths(child)))
