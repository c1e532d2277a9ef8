"""Rewrites markup that depends on a generator's style sheets or scripts as standard HTML."""

import re
from collections.abc import Callable
from itertools import batched

from selectolax.lexbor import LexborHTMLParser, LexborNode

from docmcp_lab.sources.html.nodes import (
    create_element,
    detach_node,
    get_children,
    get_text,
    remove_matches,
    replace_tag,
)

_STREAMING_CALL = re.compile(r'\$R([CRS])\(\s*["\']([^"\']+)["\']\s*,\s*["\']([^"\']+)["\']')
_ARIA_TAGS = {"row": "tr", "columnheader": "th", "rowheader": "th", "cell": "td", "gridcell": "td"}


def normalize_markup(tree: LexborHTMLParser, html: str) -> None:
    """`html` is the source of `tree`."""
    if "$R" in html:
        _insert_streamed_content(tree, html)
    for substring, selector, rewrite in _RULES:
        if substring in html:
            for node in tree.css(selector):
                rewrite(node)


def _insert_streamed_content(tree: LexborHTMLParser, html: str) -> None:
    """React streams a Suspense boundary's content in a hidden element, which a script moves into place."""
    nodes_by_id = {node.id: node for node in tree.css('[id*=":"]')}
    for function, first_id, second_id in _STREAMING_CALL.findall(html):
        slot_id, segment_id = (second_id, first_id) if function == "S" else (first_id, second_id)
        slot, segment = nodes_by_id.pop(slot_id, None), nodes_by_id.pop(segment_id, None)
        if slot is None or segment is None or slot.tag != "template" or _contains(segment, slot):
            continue
        if function != "S":
            _remove_fallback(slot)
        for child in list(segment.iter(include_text=True)):
            slot.insert_before(child, move=True)


def _contains(ancestor: LexborNode, node: LexborNode) -> bool:
    return any(template.mem_id == node.mem_id for template in ancestor.css("template"))


def _remove_fallback(slot: LexborNode) -> None:
    """The fallback extends to the comment that closes the boundary. Boundaries nest."""
    fallback, depth, node = [], 1, slot.next
    while node is not None:
        comment = node.comment_content or ""
        depth += comment.startswith("$") - (comment == "/$")
        if not depth:
            break
        fallback.append(node)
        node = node.next
    for node in fallback:
        detach_node(node)


def _convert_title(title: LexborNode) -> None:
    """Doxygen's title is a div that also holds labels and the names of groups."""
    heading = replace_tag(title, "h1")
    for label in reversed(heading.css("div, .mlabels")):
        heading.insert_after(label, move=True)


def _convert_code_lines(block: LexborNode) -> None:
    """Doxygen and CodeMirror write a code block as one div for each line."""
    remove_matches(block, ".lineno")
    lines = [line.text().rstrip() for line in block.css(".line, .cm-line")]
    block.replace_with(create_element(block, "pre", "\n".join(lines)), move=True)


def _convert_signature(table: LexborNode) -> None:
    """Doxygen aligns a signature's parameters in a table."""
    signature = " ".join(filter(None, map(get_text, table.css("td"))))
    signature = re.sub(r" ?(\() ?| ([),])", r"\1\2", signature)
    table.replace_with(create_element(table, "p", create_element(table, "code", signature)), move=True)


def _join_cells(table: LexborNode) -> None:
    """Doxygen's member and parameter lists are tables in which each row reads as one line."""
    rows = [row for section in get_children(table) for row in get_children(section)]
    lines = []
    for row in rows:
        if cells := [cell for cell in get_children(row) if get_text(cell)]:
            for cell in cells:
                cell.insert_child(" ")
            parts = [part for cell in cells for part in cell.iter(include_text=True)]
            lines.append(create_element(table, "div", *parts))
    table.replace_with(create_element(table, "div", *lines), move=True)


def _convert_grid(grid: LexborNode) -> None:
    """Javadoc's summary tables are CSS grids of divs, starting with the header cells."""
    cells = get_children(grid)
    if width := sum("table-header" in cell.attrs.sget("class") for cell in cells):
        cells = [replace_tag(cell, "th" if index < width else "td") for index, cell in enumerate(cells)]
        _replace_with_table(grid, [create_element(grid, "tr", *row) for row in batched(cells, width)])


def _convert_aria_table(table: LexborNode) -> None:
    rows = []
    for row in table.css("[role=row]"):
        roles = ((cell, cell.attrs.sget("role")) for cell in get_children(row))
        cells = [replace_tag(cell, _ARIA_TAGS.get(role, "td")) for cell, role in roles]
        rows.append(create_element(table, "tr", *cells))
    if rows:
        _replace_with_table(table, rows)


def _replace_with_table(node: LexborNode, rows: list[LexborNode]) -> None:
    node.replace_with(create_element(node, "table", create_element(node, "tbody", *rows)), move=True)


def _start_line(clause: LexborNode) -> None:
    """rustdoc displays a `where` clause as a block."""
    if not (clause.prev and clause.prev.tag == "br"):
        clause.insert_before("\n")
    replace_tag(clause, "div")


# A rule runs only on documents that contain its substring, which is much cheaper to test than a selector.
_RULES: tuple[tuple[str, str, Callable[[LexborNode], object]], ...] = (
    ("headertitle", ".header > .summary, .ttc", detach_node),
    ("headertitle", ".headertitle > div.title", _convert_title),
    ("mlabel", "span.mlabel", lambda label: label.insert_after(" ")),
    ("fragment", "div.fragment:has(div.line)", _convert_code_lines),
    ("cm-line", "div:has(> .cm-line)", _convert_code_lines),
    ("memname", "table.memname", _convert_signature),
    ("memberdecls", "table.memberdecls", _join_cells),
    ("paramname", "table.params, table.retval, table.exception, table.tparams", _join_cells),
    ("table-header", "div.summary-table, div.details-table", _convert_grid),
    ("columnheader", "div[role=table], div[role=grid]", _convert_aria_table),
    ("notable-t", "span.notable-traits, a[data-notable-ty]", detach_node),
    ('<span class="where', "pre.fn span.where, pre span.where.fmt-newline", _start_line),
    ("tooltip", "[role=tooltip], .tooltiptext, .tooltip-text", detach_node),
    ("<xmp", "xmp", lambda block: replace_tag(block, "pre")),
)
