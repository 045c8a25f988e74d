"""Which of a table's columns are coarser than which."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise, zip_longest

from bilt_mm.hierarchy.readers.cells import Row, cell
from bilt_mm.hierarchy.readers.headings import LINNAEAN_RANKS, words

# The share of names that may lie under two parents, as homonyms and typos do.
_STRAYS = 0.1
# Coarse to fine. These only order columns whose cells leave it open.
_SCALE = [
    *("top", "coarse", "domain", "kingdom", "phylum", "department", "division", "group", "category", "order"),
    *("family", "tribe", "mid", "genus", "species", "variety", "fine", "leaf", "class", "label", "name"),
]
_PREFIXES = {"super": -0.3, "sub": 0.3, "infra": 0.4, "": 0.0}


class Grid:
    """A table's distinct rows, by column."""

    def __init__(self, header: Row, rows: Iterable[Row]) -> None:
        self.header = header
        self.cells: list[Row] = list(zip_longest(*dict.fromkeys(rows), fillvalue=""))
        self.height = len(self.cells[0]) if self.cells else 0
        self.cells += [("",) * self.height] * (len(header) - len(self.cells))
        self._counts: dict[frozenset[int], int] = {}

    def heading(self, at: int) -> str:
        return cell(self.header, at)

    def count(self, *columns: int) -> int:
        """The number of rows that these columns tell apart."""
        key = frozenset(columns)
        if key not in self._counts:
            cells = [self.cells[at] for at in key]
            self._counts[key] = len(set(cells[0] if len(cells) == 1 else zip(*cells, strict=True)))
        return self._counts[key]

    def repeats(self, at: int) -> bool:
        blanks = self.cells[at].count("")
        return self.count(at) - bool(blanks) < self.height - blanks

    def is_above(self, coarse: int, fine: int) -> bool:
        """Whether Linnaean headings, or else the cells, show that one column groups the other."""
        names = [self.heading(at).casefold() for at in (coarse, fine)]
        # "class" is also the everyday word for a leaf.
        if all(name in LINNAEAN_RANKS and name != "class" for name in names):
            return LINNAEAN_RANKS.index(names[0]) < LINNAEAN_RANKS.index(names[1])
        if self.count(coarse) >= self.count(fine) and "" not in self.cells[fine]:
            return False
        pairs = {pair for pair in zip(self.cells[coarse], self.cells[fine], strict=True) if all(pair)}
        groups, members = (len({pair[side] for pair in pairs}) for side in (0, 1))
        return groups < members and len(pairs) <= (1 + _STRAYS) * members

    def ordered(self, columns: Sequence[int]) -> list[int]:
        """The columns, coarse to fine. Those that nothing orders stay as given."""
        waiting, order = list(columns), []
        while waiting:
            free = [at for at in waiting if not any(self.is_above(other, at) for other in waiting if other != at)]
            first, *rivals = free or waiting
            for rival in rivals:
                first = rival if self._is_headed_above(rival, first) else first
            order.append(first)
            waiting.remove(first)
        return order

    def longest_chain(self, columns: Sequence[int]) -> list[int]:
        """The most columns of which each fixes the one before, coarse to fine. Traits such as a colour fall out."""
        chains: list[list[int]] = []
        for at in self.ordered(columns):
            above = [chain for chain in chains if self.count(chain[-1], at) <= (1 + _STRAYS) * self.count(at)]
            chains.append([*max(above, key=len, default=[]), at])
        longest = max(chains, key=len)
        return longest if len(longest) > 1 else self.ordered(columns)

    def is_chain(self, columns: Sequence[int]) -> bool:
        """Whether there is evidence for each step of this order."""
        return all(self.is_above(*pair) or self._is_headed_above(*pair) for pair in pairwise(columns))

    def _is_headed_above(self, coarse: int, fine: int) -> bool:
        grades = self._grade(coarse), self._grade(fine)
        (stem, *first), (other, *second) = (re.split(r"(\d+)$", self.heading(at)) for at in (coarse, fine))
        if first and second and stem == other:
            return int(first[0]) < int(second[0])
        return grades[0] is not None and grades[1] is not None and grades[0] < grades[1]

    def _grade(self, at: int) -> float | None:
        named = words(self.heading(at))
        orders = [other for other, heading in enumerate(self.header) if heading.casefold() == "order"]
        if named == ["class"] and orders and self.count(at) <= self.count(orders[0]):
            return _SCALE.index("order") - 0.5
        if "superclass" in named:
            return _SCALE.index("group")
        grades = (
            grade + shift
            for grade, word in enumerate(_SCALE)
            for prefix, shift in _PREFIXES.items()
            if prefix + word in named
        )
        return next(grades, None)
