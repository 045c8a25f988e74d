"""XML whose named elements nest, such as Label Studio's taxonomies and OPML."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from bilt_mm.hierarchy.limits import MAX_DEPTH
from bilt_mm.hierarchy.readers.headings import names_identifier, names_rank, names_remark
from bilt_mm.hierarchy.readers.outline import without_root
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.tree import Hierarchy, NodePath

_NAME_KEYS = ("name", "value", "label", "text", "title", "words")
_FIELD = re.compile(r"attr(ibute)?|prop(erty)?|param(eter)?|meta(data)?|field|font|icon")


def read_xml(source: Source) -> Hierarchy:
    if "<!ENTITY" in source.text:
        raise source.error("XML entities are not read, since they can expand without limit. Write them out.")
    try:
        root = ElementTree.fromstring(source.text.lstrip())
    except ElementTree.ParseError as error:
        raise source.error(f"This is not valid XML: {error}.") from None
    if _tag(root) == "view":
        return source.tree(dict.fromkeys(_paths(source, _label_studio_control(source, root), (), {"choice", "label"})))

    named = [element for element in root.iter() if element is not root and _name(element)]
    tags = set(map(_tag, filter(_is_node, named)))
    paths = dict.fromkeys(_paths(source, root, (), tags))
    if max(map(len, paths), default=0) < 2:
        raise source.error(
            f"No named element lies in another. A node is an element with one of {', '.join(_NAME_KEYS)} as an "
            "attribute or a child. Save records with a field for each rank as a table."
        )
    source.notes["elements"] = ", ".join(sorted(tags))
    return source.tree(without_root(source, paths))


def _is_node(element: Element) -> bool:
    """Whether the element is more than a field of another."""
    tag = _tag(element)
    if _FIELD.fullmatch(tag) or names_remark(tag) or names_identifier(tag):
        return False
    if any(key.casefold() in _NAME_KEYS for key in element.attrib):
        return True
    return tag not in _NAME_KEYS and (
        names_rank(tag) or any(near.tag == element.tag for child in element for near in (child, *child))
    )


def _label_studio_control(source: Source, view: Element) -> Element:
    controls = [element for element in view.iter() if "toName" in element.attrib and len(element)]
    controls = [control for control in controls if _tag(control) == "taxonomy"] or controls
    if len(controls) != 1:
        names = [control.get("name") for control in controls]
        raise source.error(
            f"The config has {len(controls)} lists of labels {names}. Save the one with the classes alone."
        )
    return controls[0]


def _paths(source: Source, parent: Element, above: NodePath, tags: set[str], nesting: int = 0) -> Iterator[NodePath]:
    if nesting > 2 * MAX_DEPTH:
        raise source.error(f"The nesting is deeper than the limit of {MAX_DEPTH} levels.")
    if len(fields := {_tag(child) for child in parent if not len(child) and not child.attrib} & tags) > 1:
        raise source.error(f"{sorted(fields)} lie side by side, as the fields of a record. Save these as a table.")
    for element in parent:
        path = (*above, _name(element)) if _tag(element) in tags and _name(element) else above
        if path != above:
            yield path
        yield from _paths(source, element, path, tags, nesting + 1)


def _name(element: Element) -> str:
    fields = {_tag(child): child.text for child in element if not len(child)}
    fields |= {key.casefold(): text for key, text in element.attrib.items()}
    keys = ("value",) if _tag(element) in ("choice", "label") and "value" in fields else _NAME_KEYS
    return next((text.strip() for key in keys if (text := fields.get(key))), (element.text or "").strip())


def _tag(element: Element) -> str:
    """Without its namespace."""
    return element.tag.rpartition("}")[2].casefold()
