"""DOM traversal and editing."""

from collections.abc import Iterator

from selectolax.lexbor import LexborNode

# Selects the placeholder paragraphs that replace code blocks during the conversion.
CODE_BLOCKS = "[data-code-block]"
HEADINGS = "h1, h2, h3, h4, h5, h6"
HEADING_TAGS = frozenset(HEADINGS.split(", "))


def get_text(node: LexborNode) -> str:
    return " ".join(node.text().replace("\u200b", "").split())


def get_children(node: LexborNode) -> list[LexborNode]:
    return [child for child in node.iter() if child.is_element_node]


def iterate_following(node: LexborNode) -> Iterator[LexborNode]:
    sibling = node.next
    while sibling is not None:
        if sibling.is_element_node:
            yield sibling
        sibling = sibling.next


def get_previous_sibling(node: LexborNode) -> LexborNode | None:
    sibling = node.prev
    while sibling is not None and not sibling.is_element_node:
        sibling = sibling.prev
    return sibling


def iterate_ancestors(node: LexborNode, limit: int) -> Iterator[LexborNode]:
    for _ in range(limit):
        parent = node.parent
        if parent is None or not parent.is_element_node:
            return
        yield (node := parent)


def get_link_density(node: LexborNode) -> float:
    """The fraction of the text that is inside links; 1 if there is no text."""
    length = len(node.text(strip=True))
    return sum(len(link.text(strip=True)) for link in node.css("a[href]")) / length if length else 1.0


def remove_matches(root: LexborNode, selector: str) -> None:
    for node in root.css(selector):
        if node.mem_id != root.mem_id:
            detach_node(node)


def detach_node(node: LexborNode) -> None:
    # Not recursive, because a list of matches may still reference its descendants.
    node.decompose(recursive=False)


def create_element(context: LexborNode, tag: str, *content: str | LexborNode) -> LexborNode:
    """A new element of `context`'s document. Nodes in `content` move into it."""
    node: LexborNode = context.parser.create_node(tag)
    for part in content:
        node.insert_child(part, move=not isinstance(part, str))
    return node


def create_label(context: LexborNode, text: str) -> LexborNode:
    return create_element(context, "p", create_element(context, "strong", text))


def replace_tag(node: LexborNode, tag: str, *leading_nodes: LexborNode) -> LexborNode:
    """Replace `node` with a `tag` element that holds `leading_nodes` and then its children."""
    replacement = create_element(node, tag, *leading_nodes, *list(node.iter(include_text=True)))
    node.replace_with(replacement, move=True)
    return replacement
