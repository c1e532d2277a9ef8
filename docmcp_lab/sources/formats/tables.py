"""Lays out cells that span rows or columns as the plain grid that Markdown can represent."""

from collections.abc import Sequence
from dataclasses import dataclass

from docmcp_lab.sources.limits import check_elements

MAX_SPAN = 200
MAX_REPEATED_CHARACTERS = 200
_MAX_HEADER_ROWS = 5


@dataclass(frozen=True, slots=True)
class Cell:
    """`text` is `content` without markup. `column` is set if the source states the cell's column index."""

    content: str
    text: str
    is_header: bool = False
    row_span: int = 1
    column_span: int = 1
    column: int = 0


@dataclass(frozen=True, slots=True)
class Grid:
    """`title` is a header row that is one cell wide. `header` is empty if the table has none."""

    title: str
    header: list[str]
    body: list[list[str]]


def parse_span(value: str) -> int:
    digits = value.strip()[:6]
    return min(max(int(digits), 1), MAX_SPAN) if digits.isdecimal() else 1


def build_grid(rows: Sequence[Sequence[Cell]], header_row_count: int = 0) -> Grid:
    """Make each row self-contained, because a long table is split into chunks that repeat one header row.

    Header rows merge into one, and a spanning cell is repeated. `header_row_count` is the number of rows
    that the source declares as the header; if it is 0, the header is inferred from `Cell.is_header`.
    """
    header_row_count = header_row_count or _count_header_rows(rows)
    positioned_rows = _position_cells(rows)
    header_rows, body_rows = positioned_rows[:header_row_count], positioned_rows[header_row_count:]
    title = ""
    if len(header_rows) > 1 and len(rows[0]) == 1 and rows[0][0].row_span == 1:
        title, header_rows = rows[0][0].content, header_rows[1:]
    width = max((max(row, default=-1) + 1 for row in positioned_rows), default=0)
    check_elements(width * len(rows), "table cells")
    header = [
        ": ".join(dict.fromkeys(name for row in header_rows if (name := row.get(column, "").strip())))
        for column in range(width if header_rows else 0)
    ]
    return Grid(title, header, [[row.get(column, "") for column in range(width)] for row in body_rows])


def _count_header_rows(rows: Sequence[Sequence[Cell]]) -> int:
    """A row of one cell below the header labels a group of body rows."""
    count = 0
    for row in rows[:_MAX_HEADER_ROWS]:
        is_header = any(cell.is_header for cell in row) and all(cell.is_header for cell in row if cell.text)
        if not is_header or (count and len(row) == 1):
            return count
        count += 1
    # The table uses header cells for its data too.
    return min(count, 1)


def _position_cells(rows: Sequence[Sequence[Cell]]) -> list[dict[int, str]]:
    """For each row, the content by column index."""
    covered_count = sum(cell.row_span * cell.column_span for row in rows for cell in row)
    check_elements(covered_count, "table cells")
    positioned_rows: list[dict[int, str]] = [{} for _ in rows]
    for row_index, row in enumerate(rows):
        column = 0
        for cell in row:
            column = max(column, cell.column)
            while column in positioned_rows[row_index]:
                column += 1
            is_short = len(cell.content) <= MAX_REPEATED_CHARACTERS
            copy = cell.content if is_short else cell.text[:MAX_REPEATED_CHARACTERS]
            # A cell that spans from the first column labels a group of rows; it is no value of the others.
            is_label = column == 0 and (len(row) == 1 or not cell.is_header)
            is_value = not is_label and len(cell.text) <= MAX_REPEATED_CHARACTERS
            copies = {
                column + offset: copy if is_value or not offset else "" for offset in range(cell.column_span)
            }
            for covered_row in positioned_rows[row_index : row_index + cell.row_span]:
                covered_row.update(copies)
            positioned_rows[row_index][column] = cell.content
            column += cell.column_span
    return positioned_rows
