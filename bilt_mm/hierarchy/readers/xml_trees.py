"""XML whose named elements nest, such as Label Studio's taxonomies and OPML."""

from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from bilt_mm.hierarchy.limits import MAX_DEPTH
from bilt_mm.hierarchy.readers.outline import without_root
from bilt_mm.hierarchy.readers.source import Source
from bilt_mm.hierarchy.tree import Hierarchy, NodePath

_NAME_KEYS = ("name", "value", "label", "text", "title", "words")


def read_xml(source: Source) -> Hierarchy:
    if "<!ENTITY" in source.text:
        raise source.error("XML entities are not read, since they can expand without limit. Write them out.")
    try:
        root = ElementTree.fromstring(source.text.lstrip())
    except ElementTree.ParseError as error:
        raise source.error(f"This is not valid XML: {error}.") from None
    if root.tag == "View":
        return source.tree(dict.fromkeys(_paths(source, _label_studio_control(source, root), (), ("value",))))

    nodes = [element for element in root.iter() if element is not root and _name(element, _NAME_KEYS)]
    paths = dict.fromkeys(_paths(source, root, (), _NAME_KEYS))
    # Text, or elements of several kinds side by side, may as well be a node's fields as its children.
    has_fields = any(
        len({child.tag for child in node}) > 1 or any((near.text or "").strip() for near in (node, *node))
        for node in nodes
    )
    if has_fields or max(map(len, paths), default=0) < 2:
        raise source.error(
            f"XML is read where elements named by an attribute ({', '.join(_NAME_KEYS)}) lie in one another, and "
            "hold nothing else. Save this tree as a table or as JSON."
        )
    source.notes["elements"] = ", ".join(sorted({node.tag for node in nodes}))
    return source.tree(without_root(source, paths))


def _label_studio_control(source: Source, view: Element) -> Element:
    controls = [element for element in view.iter() if "toName" in element.attrib and len(element)]
    controls = [control for control in controls if control.tag == "Taxonomy"] or controls
    if len(controls) != 1:
        names = [control.get("name") for control in controls]
        raise source.error(
            f"The config has {len(controls)} lists of labels {names}. Save the one with the classes alone."
        )
    return controls[0]


def _paths(
    source: Source, parent: Element, above: NodePath, keys: tuple[str, ...], nesting: int = 0
) -> Iterator[NodePath]:
    if nesting > 2 * MAX_DEPTH:
        raise source.error(f"The nesting is deeper than the limit of {MAX_DEPTH} levels.")
    for element in parent:
        name = "" if element.tag == "Header" else _name(element, keys)
        if name:
            yield (*above, name)
        yield from _paths(source, element, (*above, name) if name else above, keys, nesting + 1)


def _name(element: Element, keys: tuple[str, ...]) -> str:
    attributes = {key.casefold(): text.strip() for key, text in element.attrib.items()}
    return next(filter(None, map(attributes.get, keys)), "")
