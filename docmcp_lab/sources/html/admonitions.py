"""Converts admonitions to block quotes that start with their title in bold."""

import re
from functools import lru_cache

from selectolax.lexbor import LexborNode

from docmcp_lab.sources.html.nodes import (
    CODE_BLOCKS,
    HEADING_TAGS,
    create_label,
    detach_node,
    get_children,
    get_text,
    iterate_ancestors,
    replace_tag,
)

_KINDS = "note|tip|hint|info|important|warning|caution|danger|attention|error|success|seealso"
_ADMONITION_CLASS = re.compile(
    rf"(?:^|\s)(?:{_KINDS}|admonition(?:block)?|callout|alert|notice|custom-block|[\w-]+--?(?:aside|alert|callout|tag))"
    r"(?:\s|$)"
)
_KIND = re.compile(rf"\b(?:{_KINDS})\b")
_TITLE = re.compile(r"title|heading|header|label", re.IGNORECASE)


def quote_admonitions(root: LexborNode) -> None:
    for admonition in root.css("div[class], aside[class], details[class], blockquote[class]"):
        kind = _parse_kind(admonition.attrs.sget("class"))
        if kind is None or admonition.mem_id == root.mem_id or admonition.css_first("h1"):
            continue
        title = _extract_title(admonition) or kind.capitalize()
        # A browser shows the severity by colour, which a custom title would otherwise lose.
        if kind in ("warning", "caution", "danger", "error") and not _KIND.search(title.lower()):
            title = f"{kind.capitalize()}: {title}"
        replace_tag(admonition, "blockquote", *([create_label(admonition, title)] if title else []))


@lru_cache(maxsize=4096)
def _parse_kind(classes: str) -> str | None:
    """The admonition type in `classes`: "" if it has no type, None if the element is no admonition."""
    if not _ADMONITION_CLASS.search(classes):
        return None
    match = _KIND.search(classes)
    return match[0] if match else ""


def _extract_title(admonition: LexborNode) -> str:
    first = next((child for child in get_children(admonition) if child.text(strip=True)), None)
    if first is not None and first.tag == "table" and len(get_children(admonition)) == 1:
        # Older generators use a layout table: an icon, a title and the text.
        cells = [cell for cell in first.css("td, th") if cell.parent and _get_table_id(cell) == first.mem_id]
        if len(cells) <= 3 and not first.css_first("thead"):
            titles = [cell for cell in cells[:-1] if get_text(cell)]
            first.replace_with(replace_tag(cells[-1], "div"), move=True)
            return " ".join(map(get_text, titles))
    if first is None or not (
        first.tag in HEADING_TAGS | {"summary"} or _TITLE.search(first.attrs.sget("class"))
    ):
        return ""
    title = get_text(first)
    if len(title) > 200 or first.css_first(CODE_BLOCKS):
        return ""
    detach_node(first)
    return title[:1].upper() + title[1:] if title.isalpha() else title


def _get_table_id(cell: LexborNode) -> int:
    return next(node.mem_id for node in iterate_ancestors(cell, 3) if node.tag == "table")
