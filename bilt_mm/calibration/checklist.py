"""A place's checklist: the classes and groups that occur there."""

import os
from collections.abc import Sequence

from bilt_mm.errors import CalibrationError
from bilt_mm.hierarchy import ClassKey, Hierarchy, match_classes
from bilt_mm.hierarchy.matching import NO_NODE, candidates, display_name
from bilt_mm.hierarchy.ranks import names_scientific_name, rank_of
from bilt_mm.hierarchy.unseen import place_classes
from bilt_mm.messages import counted, listed, tell
from bilt_mm.tables import TextFile, cell
from bilt_mm.tables.reading import is_comment

Checklist = Sequence[ClassKey] | str | os.PathLike[str]
"""Names, or a file of them."""
_YES, _NO = {"yes", "y", "true", "1", "x", "present"}, {"no", "n", "false", "0", "", "absent"}


def listed_nodes(checklist: Checklist, tree: Hierarchy, taxonomy: Hierarchy) -> list[int]:
    """The nodes of a model's ``tree`` that a checklist names. ``taxonomy`` is the tree that it was cut from.

    Names that the model lacks are listed and left out, unless they are a typing slip away from one of the taxonomy.
    """
    names = _read(TextFile(checklist), taxonomy) if isinstance(checklist, str | os.PathLike) else checklist
    keys = list(dict.fromkeys(tuple(map(str, key)) if isinstance(key, list | tuple) else str(key) for key in names))
    if not keys:
        raise CalibrationError("The checklist is empty.")
    found = candidates(taxonomy, keys)
    # This raises the error for a name that fits several nodes.
    match_classes(taxonomy, [key for key, nodes in zip(keys, found, strict=True) if len(nodes) > 1])
    placed = place_classes(tree, keys, [nodes[0] if nodes else NO_NODE for nodes in found], taxonomy)
    # A name below one of the model's leaves is that leaf's.
    nodes = [NO_NODE if unseen and node >= tree.num_classes else node for node, unseen in placed]
    lacking = [display_name(key) for key, node in zip(keys, nodes, strict=True) if node == NO_NODE]
    if len(lacking) == len(keys):
        raise CalibrationError(f"The model knows nothing on the checklist ({listed(lacking)}).")
    if lacking:
        tell(f"The model cannot give {counted(len(lacking), 'name')} of the checklist: {listed(lacking, 20)}.")
    return sorted(set(nodes) - {NO_NODE})


def _read(file: TextFile, taxonomy: Hierarchy) -> list[str]:
    """The column that names the finest nodes, or the whole lines if they do, since a name may hold a comma."""

    def known(names: Sequence[str]) -> tuple[int, int, int]:
        """The number of leaves that are named, the greatest depth, and the number of nodes."""
        nodes = {found[0] for found in candidates(taxonomy, list(set(names) - {""})) if found}
        depths = taxonomy.node_depths[list(nodes)].tolist()
        return sum(node < taxonomy.num_classes for node in nodes), max(depths, default=0), len(nodes)

    numbered = list(file.rows(skip_comments=True))
    rows = [row for _, row in numbered]
    columns = [[cell(row, at) for row in rows] for at in range(max(map(len, rows), default=0))]
    best = max(columns, key=known, default=[])
    if len(columns) > 1 and not file.is_workbook:
        lines = [line for line in map(str.strip, file.lines()) if line and not is_comment(line)]
        if known(lines) >= known(best):
            return lines
    for column in columns:
        marks = {text.lower() for text in column[1:]}
        if column is not best and marks <= _YES | _NO and marks & _YES and marks & _NO:
            raise file.error(f"The column {column[0]!r} may say which classes occur. Keep only the rows of those.")
    at = columns.index(best) if columns else 0
    names = [file.value(row, at, line) or _coarser(row, taxonomy) for line, row in numbered]
    is_headed = bool(names) and not any(known(names[:1])) and (rank_of(names[0]) or names_scientific_name(names[0]))
    return list(filter(None, names[1:] if is_headed else names))


def _coarser(row: Sequence[str], taxonomy: Hierarchy) -> str:
    """The deepest name in a row that has no species."""
    found = {name: nodes[0] for name, nodes in zip(row, candidates(taxonomy, row), strict=True) if name and nodes}
    return max(found, key=lambda name: int(taxonomy.node_depths[found[name]]), default="")
