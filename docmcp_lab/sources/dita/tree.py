"""The HTML-like tree that DITA XML and AST JSON are converted to, and its Markdown renderer."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from docmcp_lab.core.text.markdown import format_code_block, slugify
from docmcp_lab.sources.formats.tables import Cell, build_grid, parse_span
from docmcp_lab.sources.formats.writing import (
    escape_block_syntax,
    format_code_span,
    format_list_item,
    format_pipe_table,
)

_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_INLINE = {"a", "abbr", "b", "br", "cite", "code", "em", "i", "img", "kbd", "q", "s", "samp", "small", "span"}
_INLINE |= {"strong", "sub", "sup", "u", "var", "mark", "dfn", "del", "ins"}
_SCRIPT_DELIMITERS = {"sub": "~", "sup": "^"}
_DELIMITERS = {"b": "**", "strong": "**", "i": "*", "em": "*", "cite": "*", "del": "~~", "s": "~~"}
_DELIMITERS |= _SCRIPT_DELIMITERS
_SPACE = re.compile(r"[ \t\r\n]+")


@dataclass(frozen=True, slots=True)
class Node:
    """`props` may hold `href`, `alt`, `id`, `language`, `column`, `colspan` and `rowspan`."""

    tag: str
    children: list[Node | str]
    props: dict[str, str] = field(default_factory=dict)

    def get_text(self) -> str:
        parts = (child if isinstance(child, str) else child.get_text() for child in self.children)
        text, delimiter = "".join(parts), _SCRIPT_DELIMITERS.get(self.tag, "")
        return "\n" if self.tag == "br" else text and f"{delimiter}{text}{delimiter}"

    def get_normalized_text(self) -> str:
        return " ".join(self.get_text().split())


def render_markdown(children: list[Node | str]) -> str:
    parts: list[str] = []
    for is_block, run in groupby(children, _contains_block):
        if is_block:
            parts += [_render_block(node) for node in run if isinstance(node, Node)]
        else:
            parts.append(escape_block_syntax(_render_line(list(run))))
    return "\n\n".join(filter(None, parts))


def _contains_block(node: Node | str) -> bool:
    return isinstance(node, Node) and (node.tag not in _INLINE or any(map(_contains_block, node.children)))


def _render_block(node: Node) -> str:
    if level := _HEADINGS.get(node.tag):
        title, anchor = _render_line(node.children), node.props.get("id", "")
        is_explicit = anchor and anchor != slugify(node.get_normalized_text()) and " " not in anchor
        explicit = f" {{#{anchor}}}" if is_explicit else ""
        return title and f"{'#' * level} {title}{explicit}"
    if node.tag == "pre":
        code = node.get_text().strip("\n").rstrip()
        return code and format_code_block(code, node.props.get("language", ""))
    if node.tag in ("ul", "ol"):
        return _render_list(node)
    if node.tag == "table":
        return _render_table(node)
    if node.tag in ("dt", "caption", "figcaption", "summary"):
        label = _render_line(node.children).replace("**", "")
        return label and f"**{label}**"
    return render_markdown(node.children)


def _render_list(node: Node) -> str:
    """An `aside` is a paragraph between the items, which takes no number."""
    parts, number = [], 0
    for child in node.children:
        if not (markdown := render_markdown([child])):
            continue
        if isinstance(child, Node) and child.tag == "aside":
            parts.append(f"\n{markdown}\n")
        else:
            number += 1
            parts.append(format_list_item("-" if node.tag == "ul" else f"{number}.", markdown))
    return "\n".join(parts).strip("\n")


def _render_table(table: Node) -> str:
    """Each group of rows has its own header and columns."""
    parts = [_render_block(caption) for caption in _find_outermost(table, "caption")]
    for group in list(_find_outermost(table, "tgroup")) or [table]:
        rows = [
            [_build_cell(cell) for cell in row.children if isinstance(cell, Node)]
            for row in _find_outermost(group, "tr")
        ]
        grid = build_grid(
            rows, sum(len(list(_find_outermost(head, "tr"))) for head in _find_outermost(group, "thead"))
        )
        parts += [grid.title, format_pipe_table([grid.header, *grid.body])]
    return "\n\n".join(filter(None, parts))


def _build_cell(cell: Node) -> Cell:
    content, column = _render_line(cell.children), cell.props.get("column", "")
    row_span, column_span = (parse_span(cell.props.get(name, "")) for name in ("rowspan", "colspan"))
    return Cell(content, content, cell.tag == "th", row_span, column_span, max(int(column or 0), 0))


def _find_outermost(node: Node, tag: str) -> Iterator[Node]:
    for child in node.children:
        if isinstance(child, Node) and child.tag != "table":
            yield from [child] if child.tag == tag else _find_outermost(child, tag)


def _render_line(children: list[Node | str]) -> str:
    return _SPACE.sub(" ", "".join(map(_render_inline, children))).strip()


def _render_inline(node: Node | str) -> str:
    if isinstance(node, str):
        return node
    if node.tag == "img":
        return node.props.get("alt", "")
    if node.tag in ("code", "kbd", "samp", "pre"):
        content = node.get_text() if node.tag != "pre" else f" {node.get_text()} "
        markdown = format_code_span(node.get_normalized_text())
    else:
        content = "".join(map(_render_inline, node.children))
        delimiter, href = _DELIMITERS.get(node.tag, ""), node.props.get("href", "").replace(" ", "%20")
        markdown = f"[{content.strip()}]({href})" if href else f"{delimiter}{content.strip()}{delimiter}"
    if content.strip():
        content = " " * content[0].isspace() + markdown + " " * content[-1].isspace()
    return content if node.tag in _INLINE and node.tag != "br" else f" {content} "
