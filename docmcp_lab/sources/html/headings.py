"""Preserves heading anchors, removes permalinks, and converts API definitions to headings."""

import re
from urllib.parse import unquote

from selectolax.lexbor import LexborNode

from docmcp_lab.core.text.markdown import slugify
from docmcp_lab.sources.html.nodes import (
    HEADINGS,
    create_element,
    detach_node,
    get_text,
    iterate_ancestors,
)

_PERMALINK_TEXT = re.compile(r"[\W_]*|(?:perma)?link\b.*|section titled.*", re.IGNORECASE)
_MAX_TERM_CHARACTERS = 120
_API_NAME = ".sig-name, .descname"


def record_anchors(root: LexborNode) -> None:
    """Set `data-anchor` on each heading. Must run before permalinks and section wrappers are removed."""
    for heading in root.css(HEADINGS):
        anchor = ""
        for node in heading.css('a[href^="#"], [class*=tooltip]:not(a)'):
            if node.tag == "a" and _PERMALINK_TEXT.fullmatch(get_text(node)):
                anchor = _get_fragment(node)
                detach_node(node)
            elif node.tag != "a" and node.mem_id != heading.mem_id:
                detach_node(node)
        sibling = heading.next
        is_fragment_link = sibling and sibling.tag == "a" and _get_fragment(sibling)
        if sibling and is_fragment_link and _PERMALINK_TEXT.fullmatch(get_text(sibling)):
            detach_node(sibling)
        heading.attrs["data-anchor"] = anchor or _find_anchor(heading, root)


def _get_fragment(link: LexborNode) -> str:
    href = link.attrs.sget("href")
    return unquote(href[1:]) if href.startswith("#") else ""


def _find_anchor(heading: LexborNode, root: LexborNode) -> str:
    if target := heading if heading.id else heading.css_first("a[id], a[name], span[id]"):
        return target.id or target.attrs.sget("name")
    node = heading
    for parent in iterate_ancestors(heading, 5):
        previous = node.prev
        while previous is not None and not (previous.is_comment_node or previous.text(strip=True)):
            name = previous.tag == "a" and (
                previous.id or previous.attrs.get("name") or _get_fragment(previous)
            )
            if name:
                return name
            previous = previous.prev
        if previous is not None or parent.mem_id == root.mem_id:
            break
        if parent.id:
            return parent.id
        node = parent
    return ""


def promote_definitions(root: LexborNode) -> None:
    """Give a heading to each function, setting or term with an anchor, so that a hit can link to it."""
    if root.css_first("dt") is None:
        return
    level = 1
    for node in root.css(f"{HEADINGS}, dt"):
        if node.tag != "dt":
            level = int((node.tag or "h1")[1])
            continue
        name, anchor, text = node.css_first(_API_NAME), node.id, get_text(node)
        title = _build_api_title(text, get_text(name), anchor or "") if name else text
        ancestor_tags = [parent.tag for parent in iterate_ancestors(node, 8)] if anchor else []
        is_nested = not {"li", "td", "blockquote"}.isdisjoint(ancestor_tags)
        if anchor and 0 < len(title) <= _MAX_TERM_CHARACTERS and not is_nested:
            tag = f"h{min(level + 1 + ancestor_tags.count('dd'), 6)}"
            heading = create_element(node, tag, create_element(node, "code", title) if name else title)
            heading.attrs["data-anchor"] = anchor
            node.insert_before(create_element(node, "dd", heading), move=True)
            if title == text:
                detach_node(node)
                continue
        if name:
            # Outside a code span, the asterisks of `*args` would be parsed as emphasis.
            node.replace_with(create_element(node, "dt", create_element(node, "code", text)), move=True)


def _build_api_title(signature: str, name: str, anchor: str) -> str:
    """The qualified name if `anchor` contains it, else the signature up to its parameters."""
    if anchor.endswith(f".{name}"):
        return anchor.removeprefix("c.")
    return signature.partition("(")[0].strip() or signature


def write_anchors(root: LexborNode) -> list[tuple[str, str]]:
    """Append `{#anchor}` where it differs from the title's slug. Returns tags and titles."""
    headings = []
    used_anchors: set[str] = set()
    for heading in root.css(HEADINGS):
        for node in heading.css("a, img, br"):
            if node.tag == "a":
                node.unwrap(delete_empty=True)
            else:
                node.replace_with(" " if node.tag == "br" else "")
        text = get_text(heading)
        if not (title := text.rstrip("¶§ ")):
            detach_node(heading)
            continue
        if title != text:
            heading.inner_html = ""
            heading.insert_child(title)
        anchor = heading.attrs.sget("data-anchor")
        if re.fullmatch(r"[^\s{}]+", anchor) and (anchor != slugify(title) or anchor in used_anchors):
            heading.insert_child(f" {{#{anchor}}}")
        else:
            used_anchors.add(slugify(title))
        headings.append((heading.tag or "", title))
    return headings
