"""Telling a table's ranks from its ids, counts and notes."""

from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from bilt_mm.hierarchy.readers import headings, separators, values
from bilt_mm.hierarchy.readers.cells import Row, Rows, cell
from bilt_mm.hierarchy.readers.rank_order import Grid
from bilt_mm.hierarchy.readers.source import Source

# With fewer rows than this, a rank that splits no group is nothing unusual.
_MANY_ROWS = 8
# Words that head a class index, and not only a rank.
_INDEX_WORDS = {"index", "idx", "class", "label", "category", "fine"}


@dataclass
class Layout:
    """The positions of a table's ranks, coarse to fine, of its aliases, and of its class index."""

    ranks: list[int]
    aliases: list[int] = field(default_factory=list)
    index: int | None = None


class Roles:
    """Sets a table's remarks and ids aside, and orders what is left. ``taken`` and ``index`` are the user's."""

    def __init__(self, source: Source, header: Row, rows: Rows, taken: list[int], index: int | None) -> None:
        self.source, self.rows, self.taken, self.index = source, rows, taken, index
        self.grid = Grid(header, rows.values())
        self.ids: list[int] = []

    def layout(self) -> Layout:
        grid = self.grid
        used = [at for at, cells in enumerate(grid.cells) if any(cells) and at not in (*self.taken, self.index)]
        # An empty column between two ranks is a rank that nobody filled in, unless the header leaves it out too.
        between = range(used[0], used[-1] + 1) if used else ()
        empty = [at for at in between if not any(grid.cells[at]) and (not grid.header or grid.heading(at))]
        columns = sorted(used + empty)
        if len(columns) < 2:
            return self._with_ids(columns)
        columns = [at for at in columns if not self._restates_name(at)]
        files = [at for at in columns if values.mostly(values.PICTURE.fullmatch, grid.cells[at])]
        measures = list(filter(self._holds_values, columns)) if self._names(columns) else []
        plain = [at for at in columns if at not in files + measures and not headings.names_remark(grid.heading(at))]
        # "source,class" may well be two ranks.
        sure = len(plain) > 1 or all(not grid.repeats(at) for at in self._names(columns) if at not in plain)
        lists_pictures = bool(files) and grid.count(*plain) < grid.count(*columns)
        if plain and (lists_pictures or (sure and grid.count(*plain) == grid.count(*columns))):
            # In a list of observations, a column that never changes is the camera or the survey, not a top rank.
            columns = self._informative(plain) if files or measures else plain

        self.ids = self._find_ids(columns)
        ranks = [at for at in columns if at not in self.ids]
        if whole := self._path_column(ranks):
            return self._with_ids(whole)
        splitting = self._splits(self.ids, ranks)
        if files and (lists_pictures or splitting):
            self.ids = [at for at in self.ids if at not in splitting]
            if len(ranks) < 2 or not self._names(ranks):
                return Layout(files)  # for the check behind all readers to refuse
            if not grid.is_chain(grid.ordered(ranks)):
                raise self._doubt(files[0], "the table has a row for each picture", self._likely(ranks))
        elif splitting:
            ranks = self._with_leaves(ranks, splitting[-1])
        return self._with_ids(self._ordered(ranks))

    def _holds_values(self, at: int) -> bool:
        cells = self.grid.cells[at]
        is_value = values.mostly(values.MEASURE.fullmatch, cells) or values.are_splits(cells)
        return is_value and not self._is_headed(at)

    def _restates_name(self, at: int) -> bool:
        """Darwin Core gives the rank and the epithet of the scientific name columns of their own."""
        grid = self.grid
        is_epithet = "epithet" in headings.words(grid.heading(at)) and self._scientific_name() is not None
        return is_epithet or headings.names_own_rank(grid.heading(at), grid.cells[at])

    def _scientific_name(self) -> int | None:
        named = (["scientific", "name"], ["sci", "name"])
        return next((at for at, text in enumerate(self.grid.header) if headings.words(text) in named), None)

    def _find_ids(self, columns: list[int]) -> list[int]:
        grid = self.grid
        texts = [at for at in columns if any(grid.cells[at]) and not values.are_ids(grid.cells[at])]

        def is_id(at: int) -> bool:
            heading, cells = grid.heading(at), grid.cells[at]
            if self._holds_lineages(at):
                return False
            if headings.names_identifier(heading):
                return True
            if at == columns[0] < max(texts, default=0) and values.are_serial(cells) and not grid.repeats(at):
                return not headings.names_rank(heading)
            if at in texts or not texts or "" in cells:
                return False
            is_rank, are_codes = headings.names_rank(heading), values.are_codes(cells)
            if at < texts[0] and not grid.repeats(at) and (are_codes or not is_rank):
                return grid.height > 2 or bool(grid.header) or self.index is not None
            # Under "model", and in "group,class", numbers are names.
            if is_rank and (
                _INDEX_WORDS.isdisjoint(headings.words(heading))
                or all(headings.names_top_rank(grid.heading(text)) for text in texts)
            ):
                return False
            are_indices = grid.height > 2 and grid.count(at) > 1 and values.are_indices(cells)
            # Ids only restate the names. Where nothing heads them, a group has an id only if the class has one.
            singles = [[text] for text in texts] if grid.header or len(columns) > len(texts) + 1 else []
            return (are_indices or (are_codes and self.index is not None)) and any(
                grid.count(at) == grid.count(*names) == grid.count(at, *names) for names in [texts, *singles]
            )

        ids = list(filter(is_id, columns))
        # In "group_id,class_id" and "group,id" the ids are all that names the nodes.
        only_names = ids == columns or (
            ids == columns[1:] == columns[-1:] and 1.1 * grid.count(columns[0]) < grid.height
        )
        return [] if only_names else ids

    def _holds_lineages(self, at: int) -> bool:
        marks = separators.SEPARATORS + separators.NAME_MARKS
        return headings.names_lineage(self.grid.heading(at)) and bool(separators.held_mark(self.grid.cells[at], marks))

    def _path_column(self, ranks: list[int]) -> list[int]:
        """The column of whole paths, if there is one, and then the classes' column if the paths end above them."""
        grid = self.grid
        for at in ranks:
            cells, others = grid.cells[at], [other for other in ranks if other != at]
            if self._holds_lineages(at) or separators.held_mark(cells, shared=True):
                ends = [other for other in others if 2 * sum(map(str.endswith, cells, grid.cells[other])) > grid.height]
                names = self._names(others)
                if (ends or not names or self._holds_lineages(at)) and others and not self._splits(others, [at]):
                    return [at, *names] if len(names) == 1 and not ends else [at]
        return []

    def _splits(self, columns: list[int], ranks: list[int]) -> list[int]:
        """Those of ``columns`` that tell rows apart which the ranks do not."""
        known = ranks if self.index is None else [*ranks, self.index]
        return [at for at in columns if self.grid.count(at, *known) > self.grid.count(*known)]

    def _with_leaves(self, ranks: list[int], at: int) -> list[int]:
        """A column that looked like ids tells rows of one lineage apart. Names are leaves; ids may be anything."""
        if "name" in headings.words(self.grid.heading(at)) and all(all(self.grid.cells[rank]) for rank in ranks):
            self.ids.remove(at)
            return sorted([*ranks, at])
        order = self._likely(ranks)[0]
        choices = [self._choice(order), self._choice([*order, at])]
        if not self.grid.repeats(at) and self._is_numeric(at):
            choices.append(self._choice(order) | {"index_column": self._named([at])[0]})
        raise self.source.doubt(f"Rows that differ in column {self._label(at)} could be one class or several.", choices)

    def _ordered(self, ranks: list[int]) -> list[int]:
        grid = self.grid
        for at in ranks if len(ranks) > 1 and grid.header else ():
            if not grid.heading(at) and "" in grid.cells[at] and at >= len(grid.header):
                line = next(line for line, row in self.rows.items() if cell(row, at))
                raise self.source.error("The row has a cell with no heading. Quote a name that holds a comma.", line)
            if not grid.heading(at) or headings.names_remark(grid.heading(at)):
                reason = "its heading says otherwise" if grid.heading(at) else "it has no heading"
                raise self._doubt(at, reason, [*self._likely([rank for rank in ranks if rank != at]), ranks])
        if len(ranks) > 1 and self._is_out_of_order(ranks):
            return self._reordered(ranks)
        if len(ranks) > 1 and self._ends_idly(ranks):
            last_name = max(self._names(ranks[:-1]) or ranks)
            named = [at for at in self._informative(ranks[:-1]) if at <= last_name]
            raise self._doubt(ranks[-1], "it tells no rows apart, or hardly any", [named, ranks[:-1], ranks], ranks[-1])
        return ranks

    def _is_out_of_order(self, ranks: list[int]) -> bool:
        grid = self.grid
        if headings.names_top_rank(grid.heading(ranks[0])):
            ranks = ranks[1:]
        elif grid.count(*ranks) > 2 and grid.count(ranks[0]) == grid.count(*ranks) and any(map(grid.repeats, ranks)):
            return not grid.is_chain(ranks)
        return any(self._lies_too_late(later, earlier, ranks) for earlier, later in combinations(ranks, 2))

    def _lies_too_late(self, later: int, earlier: int, ranks: list[int]) -> bool:
        grid = self.grid
        if not grid.is_above(later, earlier):
            # A name such as "healthy" under several groups hides the order from the cells.
            is_sure = headings.names_top_rank(grid.heading(later)) or grid.heading(earlier).casefold() != "class"
            return is_sure and grid.is_chain([later, earlier]) and grid.count(later) < grid.count(earlier)
        # Names such as "other" recur under many parents, and in a few rows they look like a coarser rank.
        is_telling = (
            grid.count(later) > 1 and all(grid.cells[later]) and (later != ranks[-1] or grid.height >= _MANY_ROWS)
        )
        return is_telling or grid.heading(later).casefold() in headings.LINNAEAN_RANKS

    def _reordered(self, ranks: list[int]) -> list[int]:
        """Another order than the file's needs evidence for each step, and a layout that people write."""
        grid = self.grid
        kept = self._informative(ranks)
        order = grid.ordered(kept)
        leaf_first = order in (kept[::-1], [*kept[1:], *kept[:1]])
        if grid.is_chain(order) and (leaf_first or all(self._is_headed(at) for at in kept)):
            return order
        moved = next((at for at, place in zip(order, kept, strict=True) if at != place), ranks[0])
        orders = [order for order in self._likely(ranks) if len(order) > 1]
        raise self._doubt(moved, "the columns do not run from coarse to fine", orders)

    def _informative(self, ranks: list[int]) -> list[int]:
        """Without the columns that are empty or constant, or that repeat another."""
        grid = self.grid
        firsts = {grid.cells[at]: at for at in reversed(ranks)}.values()
        is_rank = {at: any(grid.cells[at]) and self._is_headed(at) for at in firsts}
        return [at for at in sorted(firsts) if grid.count(at) > 1 or is_rank[at]] or ranks

    def _ends_idly(self, ranks: list[int]) -> bool:
        """Whether the last column may be a count, a second name or a trait."""
        grid = self.grid
        *_, before, last = ranks
        paths, above = grid.count(*ranks), grid.count(*ranks[:-1])
        if self._is_headed(last) or grid.cells[last] == grid.cells[before]:
            return False
        if above < paths:
            return bool(self.ids) and above > 0.95 * paths
        counts = self._is_numeric(last) and (bool(grid.header) or not self._is_numeric(before))
        # Without a header, a mostly empty last column is what a ragged tree looks like.
        idle = paths >= _MANY_ROWS and bool(grid.header or all(grid.cells[last]))
        return counts or idle or (paths > 2 and grid.repeats(last)) or self._is_headed(before)

    def _with_ids(self, ranks: list[int]) -> Layout:
        ids = self._class_ids(ranks)
        index = self.index
        if index is None and not self.taken:
            distinct = (at for at in ids if self.grid.count(at) == self.grid.count(*ranks))
            index = next((at for at in distinct if values.are_indices(self.grid.cells[at])), None)
        return Layout(ranks, [*self.taken, *ids], index)

    def _class_ids(self, ranks: list[int]) -> list[int]:
        """The ids that name a class. Two columns of numbers would contradict each other, so one is kept."""
        grid, kept = self.grid, []
        for at in self.ids:
            named = {row for row in zip(*(grid.cells[other] for other in [at, *ranks]), strict=True) if row[0]}
            # Data frames save their row numbers under no heading, from 0 or 1 whatever the labels are.
            is_row_number = grid.header and headings.words(grid.heading(at).replace("#", "id")) in ([], ["unnamed"])
            if at not in ranks and len(named) == len({row[0] for row in named}) and not is_row_number:
                kept.append(at)
        numbers = list(filter(self._is_numeric, kept))
        best = max(numbers, key=lambda at: len(_INDEX_WORDS & {*headings.words(grid.heading(at))}), default=None)
        return [at for at in kept if at == best or at not in numbers]

    def _likely(self, ranks: list[int]) -> list[list[int]]:
        """The orders worth offering: of Linnaean ranks, of the columns headed like ranks, or else of all."""
        grid, kept = self.grid, self._informative(ranks)
        bare = {at: "".join(headings.words(grid.heading(at))).removesuffix("sciname") for at in ranks}
        linnaean = [at for rank in headings.LINNAEAN_RANKS for at in ranks if bare[at] == rank]
        if len(linnaean) > 1 and (name := self._scientific_name()) is not None:
            return [linnaean if "species" in bare.values() else [*linnaean, name]]
        kept = self._names(kept) or kept
        headed = [at for at in kept if self._is_headed(at)]
        orders = [grid.ordered(headed)] if len(headed) > 1 and grid.count(*headed) == grid.count(*kept) else []
        if not orders or grid.is_chain(grid.ordered(kept)):
            orders += [grid.longest_chain(kept), grid.ordered(kept), grid.ordered(kept[::-1])]
        return orders

    def _names(self, columns: list[int]) -> list[int]:
        return [at for at in columns if not (self._is_numeric(at) or self._holds_values(at)) or self._is_headed(at)]

    def _is_headed(self, at: int) -> bool:
        return headings.names_rank(self.grid.heading(at))

    def _doubt(self, at: int, reason: str, orders: list[list[int]], alias: int | None = None) -> Exception:
        return self.source.doubt(
            f"Column {self._label(at)} may not be a rank, or not in this place: {reason}.",
            [self._choice(order, None if alias in order else alias) for order in orders],
            next((line for line, row in self.rows.items() if cell(row, at)), None),
            "columns= lists the ranks, coarse to fine, by heading or by position from 0.",
        )

    def _choice(self, ranks: list[int], alias: int | None = None) -> dict[str, Any]:
        """The options that give this layout."""
        layout = self._with_ids(ranks)
        choice: dict[str, Any] = {"columns": self._named(ranks)}
        if alias is not None and not self._is_numeric(alias) and self.grid.count(alias) > 0.95 * self.grid.height:
            layout.aliases.append(alias)
        if layout.aliases:
            choice["alias_columns"] = self._named(layout.aliases)
        if self.index is None and layout.index is not None:
            numbers = list(map(float, self.grid.cells[layout.index]))
            if numbers != sorted(numbers):
                choice["index_column"] = self._named([layout.index])[0]
        return choice

    def _named(self, columns: list[int]) -> list[Any]:
        """By heading, unless one is missing, repeated, or would not survive a command line."""
        names = [self.grid.heading(at) for at in columns]
        usable = all(name.isidentifier() and self.grid.header.count(name) == 1 for name in names)
        return names if usable else columns

    def _label(self, at: int) -> str:
        return repr(self.grid.heading(at) or at)

    def _is_numeric(self, at: int) -> bool:
        return values.are_numbers(self.grid.cells[at])
