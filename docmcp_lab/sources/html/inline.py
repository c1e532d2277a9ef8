"""Simplifies inline markup, and makes explicit the meaning that only its styling conveys."""

import re

from selectolax.lexbor import LexborNode

from docmcp_lab.sources.html.nodes import (
    HEADINGS,
    create_element,
    detach_node,
    get_children,
    get_text,
    remove_matches,
    replace_tag,
)

_MAX_QUERY_CHARACTERS = 150
_SCRIPT_DELIMITERS = {"sup": "^", "sub": "~"}
_STRUCK_CLASS = re.compile(r"(?:^|\s)(?:(?:text-decoration-)?line-through|strike(?:-?through|out)?)(?:\s|$)")
_BLOCKS = "p, div, ul, ol, li, table, tbody, tr, td, th, dl, dt, dd, blockquote"


def simplify_inline(root: LexborNode) -> None:
    _convert_formulas(root)
    for node in root.css('a, sup, sub, summary, [style], [class*="strike"], [class*="line-through"]'):
        if node.tag != "a" or "style" in node.attrs or "class" in node.attrs:
            _apply_styling(node)
        if node.tag == "a":
            _simplify_link(node)
    root.unwrap_tags(["span", "button"], delete_empty=True)


def delimit_script(node: LexborNode, tag: str) -> None:
    """Write a superscript as `^2^` and a subscript as `~2~`, so that its digits cannot join a number."""
    if get_text(node):
        node.insert_before(_SCRIPT_DELIMITERS[tag])
        node.insert_after(_SCRIPT_DELIMITERS[tag])


def _convert_formulas(root: LexborNode) -> None:
    """Replace rendered formulas with their TeX source, and add delimiters to those that have none."""
    formulas = root.css('annotation[encoding="application/x-tex"], math[alttext], .math')
    if any(formula.tag == "annotation" for formula in formulas):
        remove_matches(root, ".katex-html")
    for formula in formulas:
        if formula.tag == "annotation":
            if math := formula.parent and formula.parent.parent:
                math.replace_with(f"${get_text(formula)}$")
        elif formula.tag == "math":
            formula.replace_with(f"${formula.attrs.sget('alttext') or get_text(formula)}$")
        elif not get_children(formula):
            source = get_text(formula)
            if "\\" in source and not source.startswith(("\\(", "\\[", "$", "\\begin")):
                formula.inner_html = ""
                formula.insert_child(f"${source}$")


def _simplify_link(link: LexborNode) -> None:
    """Unwrap a link that has no usable URL."""
    attributes = link.attributes
    href = (attributes.get("href") or "").strip()
    is_toggle = "collapse" in (attributes.get("data-toggle"), attributes.get("data-bs-toggle"))
    parent = link.parent
    if parent is None or link.first_child is None:
        detach_node(link)
    elif parent.tag == "code" and (link.prev or link.next):
        link.unwrap()  # Markdown has no links inside a code span, so this one would split a signature.
    elif not href or is_toggle or href[:11].lower().startswith(("javascript:", "data:")):
        link.unwrap()
    elif len(href.partition("?")[2]) > _MAX_QUERY_CHARACTERS:
        link.unwrap()  # A playground URL, for example, encodes the whole code sample.
    else:
        if "title" in attributes:
            del link.attrs["title"]
        # In a card, only CSS separates a link from its description.
        if (next_node := link.next) and next_node.tag == "span" and next_node.text()[:1].isupper():
            link.insert_after(" ")


def _apply_styling(node: LexborNode) -> None:
    style = node.attrs.sget("style").replace(" ", "")
    if "line-through" in style or _STRUCK_CLASS.search(node.attrs.sget("class")):
        _strike_out(node)
    if node.tag in _SCRIPT_DELIMITERS:
        is_footnote = node.tag == "sup" and (node.css_first("a") or (node.parent and node.parent.tag == "a"))
        if not is_footnote:
            delimit_script(node, node.tag)
        node.unwrap(delete_empty=True)
    elif node.tag == "span" and (match := re.search("vertical-align:(su[bp])", style)):
        delimit_script(node, match[1])
    elif node.tag == "summary" and node.css_first(f"p, div, {HEADINGS}"):
        replace_tag(node, "div")  # The converter would wrap the blocks inside it in bold.


def _strike_out(node: LexborNode) -> None:
    """Markdown's strikethrough cannot span blocks, so it is applied to each innermost one."""
    if node.tag in ("del", "s", "strike"):
        return
    blocks = [block for block in node.css(_BLOCKS) if len(block.css(_BLOCKS)) == 1]
    for block in blocks or [node]:
        if "data-code-block" not in block.attrs and not block.css_first("del, s, strike"):
            if block.tag == "code":
                block.insert_before(wrapper := create_element(block, "del"), move=True)
                wrapper.insert_child(block, move=True)
            else:
                block.insert_child(create_element(block, "del", *block.iter(include_text=True)), move=True)
