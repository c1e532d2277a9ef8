"""Linearizes tables that Markdown cannot represent, and expands cells that span rows or columns."""

from html import escape

from selectolax.lexbor import LexborNode

from docmcp_lab.sources.formats.tables import Cell, build_grid, parse_span
from docmcp_lab.sources.html.nodes import (
    CODE_BLOCKS,
    HEADINGS,
    create_element,
    create_label,
    get_children,
    get_text,
    replace_tag,
)
from docmcp_lab.sources.limits import check_elements


def _get_rows(table: LexborNode) -> list[list[LexborNode]]:
    """The table's own cells, without those of tables inside it."""
    rows = [row for part in get_children(table) for row in get_children(part) if row.tag == "tr"]
    return [cells for row in rows if (cells := get_children(row))]


def simplify_tables(root: LexborNode) -> None:
    if not (tables := root.css("table")):
        return
    check_elements(_count_expanded_cells(root), "table cells")
    # Innermost first: a table that only wraps a code block must not count as a nested table.
    for table in reversed(tables):
        if _is_layout(table):
            _linearize_table(table)
            continue
        if table.css_first("[rowspan], [colspan], thead > tr + tr, tr + tr > th + th"):
            _expand_spans(table)
        # The converter takes a table without a header for layout, and makes a list of it.
        elif not table.css_first("th"):
            for cell in _get_rows(table)[0]:
                replace_tag(cell, "th")


def _count_expanded_cells(root: LexborNode) -> int:
    """Markdown writes out every cell that a span covers or a short row lacks."""
    spanned = (
        _get_span(cell, "colspan") * _get_span(cell, "rowspan") for cell in root.css("[colspan], [rowspan]")
    )
    long_tables = (_get_rows(table) for table in root.css("table:has(tr:nth-child(50))"))
    return sum(spanned) + sum(len(rows) * max(map(len, rows), default=0) for rows in long_tables)


def _is_layout(table: LexborNode) -> bool:
    if table.attrs.get("role") == "presentation" or "simplelist" in table.attrs.sget("class"):
        return True
    if table.css_first(f"{CODE_BLOCKS}, {HEADINGS}") or len(table.css("table")) > 1:
        return True
    return not table.css_first("th") and len(_get_rows(table)) < 2


def _linearize_table(table: LexborNode) -> None:
    """Each cell becomes a block, under its column's name if the table has several columns."""
    rows = _get_rows(table)
    blocks = [replace_tag(child, "p") for child in get_children(table) if child.tag == "caption"]
    has_header = len(rows) > 1 and len(rows[0]) > 1 and all(cell.tag == "th" for cell in rows[0])
    names = [get_text(cell) for cell in rows.pop(0)] if has_header else []
    for cells in rows:
        for column, cell in enumerate(cells):
            name = names[column] if len(names) == len(cells) and cell.text(strip=True) else ""
            blocks.append(replace_tag(cell, "div", *([create_label(cell, name)] if name else [])))
    table.replace_with(create_element(table, "div", *blocks), move=True)


def _expand_spans(table: LexborNode) -> None:
    rows = [[_read_cell(cell) for cell in cells] for cells in _get_rows(table)]
    grid = build_grid(rows, len(table.css("thead > tr:has(th, td)")))
    header, *body = [grid.header, *grid.body] if grid.header else grid.body or [[]]
    caption = table.css_first("caption")
    title = " ".join(filter(None, [caption.inner_html if caption else "", grid.title]))
    markup = [
        f"<caption>{title}</caption>" if title else "",
        "<tr>",
        *(f"<th>{name}</th>" for name in header),
    ]
    for row in body:
        markup += ["<tr>", *(f"<td>{content}</td>" for content in row)]
    table.inner_html = "".join(markup)


def _read_cell(cell: LexborNode) -> Cell:
    spans = _get_span(cell, "rowspan"), _get_span(cell, "colspan")
    return Cell(cell.inner_html or "", escape(get_text(cell)), cell.tag == "th", *spans)


def _get_span(cell: LexborNode, name: str) -> int:
    return parse_span(cell.attrs.sget(name))
