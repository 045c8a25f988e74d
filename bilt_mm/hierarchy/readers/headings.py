"""What the words of a column's heading say about the column."""

import re
from collections.abc import Iterable

LINNAEAN_RANKS = ["kingdom", "phylum", "class", "order", "family", "genus", "species"]

_RANK = re.compile(
    r"(sub|super|infra)*(domain|kingdom|phylum|division|class(es)?|order|family|tribe|genus|species|taxon"
    r"|categor(y|ies)|group|type|kind|level|rank|tier|label|name|variety|variant|breed|cultivar|department"
    r"|section|segment|product|item|manufacturer|make|brand|model|series|style|genre|topic|node)"
    r"|l|lvl|coarse|mid|middle|medium|fine|top|leaf|(grand)?parent|child|scientific|latin|epithet"
    r"|sub|super|col|column"
)
_QUALIFIER = re.compile(r"main|broad|grained|specific|primary|secondary|first|second|third|of|full|str|int")
# As likely to be a group's name as a heading.
_SUBJECT = re.compile(r"animal|bird|plant|food|fruit|vehicle|object|colou?r|crop|disease|material")
_REMARK = re.compile(
    r"(note|comment|remark|description|count|image|photo|sample|url|link|date|source|author)s?"
    r"|total|status|split|authorship|added|updated|created|frequency|weight"
)
_LINEAGE = re.compile(r"path|lineage|taxonomy|hierarchy|breadcrumbs?|ancestors")
_IDENTIFIER = re.compile(
    r"id|idx|index|uuid|wnid|code|key|no|nr|num|number|unnamed|common|vernacular|english|alias|synonyms?"
    r"|folder|file|filename|path"
)


def words(heading: str) -> list[str]:
    """``taxonID_2`` gives ``taxon`` and ``id``."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold())


def loosely(heading: str) -> str:
    """The form in which an option names a heading. The command line drops an option's spaces."""
    return "".join(heading.casefold().split())


def is_heading(text: str) -> bool:
    """Whether the text is made of words that head columns."""
    return _made_of(text, _RANK, _REMARK, _IDENTIFIER, _LINEAGE) or text == "#"


def names_rank(heading: str) -> bool:
    return _made_of(heading, _RANK)


def names_top_rank(heading: str) -> bool:
    return bool(re.fullmatch(r"group|top|coarse|super.*|kingdom|(level|l)[ _]?[01]", heading.casefold()))


def heads_list(text: str) -> bool:
    """Whether a line on its own is a heading. Few words are: "date" and "top" are classes too."""
    return bool(
        re.fullmatch(r"(class|label|category|species|leaf|path|lineage)([ _]?name)?|name|level[ _]?1", text.casefold())
    )


def names_subject(heading: str) -> bool:
    return bool(_SUBJECT.fullmatch(heading.casefold()))


def names_remark(heading: str) -> bool:
    """Whether the column holds notes, counts or the like."""
    return any(map(_REMARK.fullmatch, words(heading))) and not any(map(_RANK.fullmatch, words(heading)[-1:]))


def names_identifier(heading: str) -> bool:
    """Whether the column holds ids or second names."""
    return heading == "#" or any(map(_IDENTIFIER.fullmatch, words(heading)))


def names_lineage(heading: str) -> bool:
    """Whether the column may hold whole paths."""
    return any(map(_LINEAGE.fullmatch, words(heading)))


def names_own_rank(heading: str, cells: Iterable[str]) -> bool:
    """Whether the column says which rank each row has, as Darwin Core's ``taxonRank`` does."""
    return words(heading)[-1:] in (["rank"], ["level"]) and any(text.casefold() in LINNAEAN_RANKS for text in cells)


def _made_of(text: str, *vocabularies: re.Pattern[str]) -> bool:
    telling = [word for word in words(text) if not (_QUALIFIER.fullmatch(word) or _SUBJECT.fullmatch(word))]
    return bool(telling) and all(any(known.fullmatch(word) for known in vocabularies) for word in telling)
