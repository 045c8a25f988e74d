"""Which of a table's headings name ranks, and the order of those ranks."""

import re
from collections.abc import Sequence
from typing import NamedTuple

LINNAEAN_RANKS = ("domain", "kingdom", "phylum", "class", "order", "family", "tribe", "genus", "species")
Column = Sequence[str]

_SPECIES = LINNAEAN_RANKS.index("species") + 1
_GROUP_WORDS = (
    *("group", "category", "kind", "type", "division", "department", "section", "segment", "genre", "topic"),
    *("manufacturer", "make", "brand", "series", "style", "mid", "middle", "medium", "level"),
)
# The first and the last place that a rank may take. Those of the Linnaean ranks are 1 to 9.
_PLACES = {
    **dict.fromkeys(["top", "coarse", "super"], (-1.0, -1.0)),
    **dict.fromkeys(_GROUP_WORDS, (0.0, _SPECIES - 0.5)),
    **{rank: (place, place) for place, rank in enumerate(LINNAEAN_RANKS, start=1)},
    **dict.fromkeys(["product", "model", "sub"], (8.6, 10.0)),
    **dict.fromkeys(["variety", "variant", "breed", "cultivar"], (11.0, 11.0)),
    **dict.fromkeys(["fine", "leaf", "item"], (12.0, 12.0)),
    **dict.fromkeys(["label", "name"], (13.0, 13.0)),
}
# Where "class" means what a model predicts.
_PLACE_OF_CLASS = 10.0
_PREFIXES = {"": 0.0, "super": -0.3, "epi": -0.2, "sub": 0.2, "infra": 0.3, "parv": 0.4}
_PLURALS = {"phyla": "phylum", "genera": "genus", "classes": "class"}
# As eBird and AddaxAI head them.
_OF_EXPORTS = {"order1": "order", "model_class": "label"}
# These name a rank only where no other word does: "class name", but "coarse class name".
_WEAK_RANKS = ("class", "category", "label", "name")
_FILLERS = ("taxon", "tax", "sci", "scientific", "latin", "grained", "str", "int")
_NOT_THE_NAME = {"id", "key", "code", "common", "com", "vernacular", "english", "author", "authorship", "parent"}
_NUMBERED = re.compile(r"(?:level|lvl|l|rank|tier|depth|category|cat|col|column)[ _.-]?(\d+)(?:[ _]?(?:name|label))?")
_SCIENTIFIC_NAME = re.compile(r"(taxon )?(scientific|sci|latin|canonical|binomial)( ?name)?|taxon( name)?")
_PARTICLE = r"(?:de[nr]?|d[aiu]|l[ae]|v[ao]n) |d'"
_WITH_AUTHORS = re.compile(
    r"(?P<genus>[A-Z][a-zë]+)(?: \([A-Z][a-z]+\))?"
    rf"(?P<epithets>(?: (?!{_PARTICLE})(?:[a-zë-]+|×|subsp\.|ssp\.|var\.|f\.))+) (?:[A-ZÀ-Þ(]|{_PARTICLE})"
)
# The share of names that may lie in two groups, as homonyms and typos do.
_STRAYS = 0.1


class Rank(NamedTuple):
    """What a heading names: ``Rank("sub", "family")``, ``Rank("", "level", 2)``."""

    prefix: str
    stem: str
    number: int | None = None

    @property
    def is_linnaean(self) -> bool:
        """Whether this can be nothing but a rank of biology, which "class" can."""
        return self.stem in LINNAEAN_RANKS and self.stem != "class"

    @property
    def has_fixed_place(self) -> bool:
        """Whether the heading alone orders it, as "genus" does and "group" does not."""
        first, last = _PLACES[self.stem]
        return first == last or self.number is not None


def words(heading: str) -> list[str]:
    """``taxonID_2`` gives ``taxon`` and ``id``."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold())


def names_scientific_name(heading: str) -> bool:
    """Whether the column holds each row's own scientific name, which may be of any rank."""
    return bool(_SCIENTIFIC_NAME.fullmatch(" ".join(words(heading))))


def without_authors(name: str) -> str:
    """``Parus major`` for ``Parus major L., 1758``; empty if the name has no authors."""
    found = _WITH_AUTHORS.match(name)
    return found["genus"] + found["epithets"] if found else ""


def rank_of(heading: str) -> Rank | None:
    """The rank that a heading names, if any.

    Example:
        >>> [rank_of(heading).stem for heading in ("Family", "taxon_genus_name", "scientificName", "Coarse label")]
        ['family', 'genus', 'species', 'coarse']
        >>> [rank_of(heading) for heading in ("family_id", "common_name", "hospital")]
        [None, None, None]
    """
    if known := _OF_EXPORTS.get(heading.casefold()):
        return Rank("", known)
    if numbered := _NUMBERED.fullmatch(heading.casefold()):
        return Rank("", "level", int(numbered[1]))
    if names_scientific_name(heading) or words(heading) in (["specific", "epithet"], ["epithet"]):
        return Rank("", "species")
    text = re.sub(r"^(main|broad|primary) (?=categ|class|group|type)", "super", " ".join(words(heading)))
    parts = re.sub(r"\b(super|sub|infra) (?!name|label)", r"\1", text).split()
    if re.search(r"\d", heading) or not _NOT_THE_NAME.isdisjoint(parts):
        return None
    telling = [part for part in parts if part not in (*_WEAK_RANKS, *_FILLERS)]
    telling = telling or [word for word in _WEAK_RANKS if word in parts][:1]
    ranks = [rank for rank in map(_rank_of_word, telling) if rank]
    # An export says whose name it is: "gbif_species_name".
    if len(ranks) == 1 and (len(telling) == 1 or (ranks[0].is_linnaean and "name" in parts)):
        return ranks[0]
    return None


def rank_columns(header: Sequence[str], columns: Sequence[Column] | None = None) -> list[int]:
    """The positions of the columns that are headed as ranks, coarse to fine.

    Of several columns for one rank, one is given: that of words rather than numbers, then that with the plainest
    heading, then the first. Headings such as "group" and "type" have no order of their own, so they stay as written
    unless the cells show another. "class" is the Linnaean rank if it groups one, and otherwise comes after them.

    Args:
        header: The headings.
        columns: The cells under each heading, or a sample of them.

    Example:
        >>> rank_columns(["id", "species", "order_name", "notes", "family"])
        [2, 4, 1]
    """
    cells = columns or [()] * len(header)

    def preference(at: int) -> tuple[bool, bool, int]:
        is_numeric = any(cells[at]) and all(text.isdecimal() for text in cells[at] if text)
        is_epithet = "epithet" in words(header[at])
        return is_numeric or is_epithet, names_scientific_name(header[at]), len({*words(header[at])} - {"name"}) > 1

    chosen: dict[Rank, int] = {}
    for at, rank in enumerate(map(rank_of, header)):
        if rank and (rank not in chosen or preference(at) < preference(chosen[rank])):
            chosen[rank] = at
    ranks = {at: rank for rank, at in chosen.items()}
    places = {at: _places(rank, chosen, cells) for at, rank in ranks.items()}

    def is_above(at: int, other: int) -> bool:
        numbers = ranks[at].number, ranks[other].number
        if numbers[0] is not None and numbers[1] is not None:
            return numbers[0] < numbers[1]
        if ranks[at].stem == ranks[other].stem:
            return _PREFIXES[ranks[at].prefix] < _PREFIXES[ranks[other].prefix]
        if places[at][1] < places[other][0] or places[other][1] < places[at][0]:
            return places[at] < places[other]
        return groups(cells[at], cells[other]) and not groups(cells[other], cells[at])

    order: list[int] = []
    for at in sorted(ranks):
        order.insert(next((place for place, other in enumerate(order) if is_above(at, other)), len(order)), at)
    return order


def groups(coarse: Column, fine: Column) -> bool:
    """Whether each name in ``fine`` goes with one name in ``coarse``, apart from blanks and a few strays."""
    pairs = {pair for pair in zip(coarse, fine, strict=True) if all(pair)}
    return len(pairs) <= (1 + _STRAYS) * len({name for _, name in pairs})


def _rank_of_word(word: str) -> Rank | None:
    for prefix in _PREFIXES:
        stem = word.removeprefix(prefix)
        for singular in (stem, _PLURALS.get(stem), stem.removesuffix("s"), re.sub("ies$", "y", stem)):
            if word.startswith(prefix) and singular in _PLACES and singular != "level":
                return Rank(prefix, singular)
    return None


def _places(rank: Rank, named: dict[Rank, int], cells: Sequence[Column]) -> tuple[float, float]:
    first, last = _PLACES[rank.stem]
    if rank.stem == "class":
        below = [named[Rank("", stem)] for stem in LINNAEAN_RANKS[4:] if Rank("", stem) in named]
        if not (below and groups(cells[named[rank]], cells[below[0]])):
            return _PLACES["group"] if rank.prefix == "super" else (_PLACE_OF_CLASS, _PLACE_OF_CLASS)
    shift = _PREFIXES[rank.prefix] if first == last else 0.0
    return first + shift, last + shift
