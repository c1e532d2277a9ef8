"""AsciiDoc tables: prefix-separated, CSV, TSV and DSV."""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass

from docmcp_lab.sources.formats.tables import MAX_SPAN, Cell, build_grid, parse_span
from docmcp_lab.sources.formats.writing import format_pipe_table
from docmcp_lab.sources.limits import UnreadableFileError, check_elements

# What stands before a separator: `2.3+` spans columns and rows, `3*` repeats, then alignment and style.
_CELL_SPECIFIER = re.compile(
    r"(?<!\S)(?:(?P<columns>\d*+)(?:\.(?P<rows>\d++))?(?<=\d)(?P<operator>[+*]))?[<^>]?(?:\.[<^>])?"
    r"(?P<style>[adehlms])?\Z"
)
_FORMATS = {",": "csv", ":": "dsv"}
_SEPARATORS = {"csv": ",", "tsv": "\t", "dsv": ":"}


@dataclass(frozen=True, slots=True)
class _SourceCell:
    text: str
    style: str = ""
    row_span: int = 1
    column_span: int = 1


def convert_table(
    delimiter: str, lines: list[str], attributes: dict[str, str], convert_cell: Callable[[str, str], str]
) -> str:
    """`convert_cell` takes a cell's text and its style, such as "a" for AsciiDoc blocks."""
    table_format = attributes.get("format") or _FORMATS.get(delimiter[0], "psv")
    separator = attributes.get("separator", "")[:1] or _SEPARATORS.get(table_format, delimiter[0])
    text = "\n".join(line for line in lines if not line.startswith("//")).strip("\n")
    split_cells = _split_delimited if table_format in _SEPARATORS else _split_prefixed
    first_line, _, rest = text.partition("\n")
    first_row_width = sum(cell.column_span for cell in split_cells(first_line, separator))
    styles = _parse_column_styles(attributes.get("cols", "")) or [""] * max(first_row_width, 1)
    options = f"{attributes.get('options')} {attributes.get('opts')} {attributes.get('1')}"
    has_implicit_header = (
        rest.startswith("\n") and "noheader" not in options and first_row_width == len(styles)
    )
    has_header = has_implicit_header or bool(re.search(r"\bheader", options))
    rows: list[list[Cell]] = []
    for row in _group_rows(split_cells(text, separator), len(styles)):
        is_header = has_header and not rows
        contents = (
            convert_cell(cell.text, "" if is_header else cell.style or styles[column]) for column, cell in row
        )
        rows.append(
            [
                Cell(content, content, is_header, cell.row_span, cell.column_span)
                for content, (_, cell) in zip(contents, row, strict=True)
            ]
        )
    grid = build_grid(rows, int(has_header))
    if not any("```" in content for row in grid.body for content in row):
        return format_pipe_table([grid.header, *grid.body])
    # A pipe table cannot hold a code block, so each cell becomes a block under its column's name.
    labels = [name and f"**{name}**\n\n" for name in grid.header] or [""] * len(grid.body[0])
    return "\n\n".join(
        label + content for row in grid.body for label, content in zip(labels, row, strict=True) if content
    )


def _parse_column_styles(cols: str) -> list[str]:
    if cols.strip().isdecimal():
        return [""] * parse_span(cols)
    styles = []
    for specifier in re.split("[,;]", cols)[:MAX_SPAN] if cols else ():
        count, _, specifier = specifier.strip().rpartition("*")
        styles += [specifier[-1:] if specifier[-1:].isalpha() else ""] * parse_span(count)
    return styles


def _split_prefixed(text: str, separator: str) -> list[_SourceCell]:
    previous, *segments = re.split(rf"(?<!\\){re.escape(separator)}", text)
    cells: list[_SourceCell] = []
    specifier, size = _CELL_SPECIFIER.search(previous), 0
    for index, segment in enumerate(segments, 1):
        # A specifier follows whitespace, so it is never the whole of the previous cell, as in `|a|b`.
        next_specifier = _CELL_SPECIFIER.search(f"x{segment}") if index < len(segments) else None
        content = segment[: next_specifier.start() - 1] if next_specifier else segment
        fields = specifier.groupdict("") if specifier else {}
        count, is_repeated = parse_span(fields.get("columns", "")), fields.get("operator") == "*"
        content = content.replace(f"\\{separator}", separator).strip()
        cell = _SourceCell(
            content, fields.get("style", ""), parse_span(fields.get("rows", "")), 1 if is_repeated else count
        )
        cells += [cell] * (count if is_repeated else 1)
        size += (len(content) + 1) * count
        check_elements(size, "characters in a table")
        specifier = next_specifier
    return cells


def _split_delimited(text: str, separator: str) -> list[_SourceCell]:
    try:
        rows = csv.reader(text.splitlines(keepends=True), delimiter=separator, skipinitialspace=True)
        return [_SourceCell(value.strip()) for row in rows for value in row]
    except (csv.Error, ValueError) as error:
        raise UnreadableFileError(f"one of its CSV tables is malformed ({error})") from error


def _group_rows(cells: list[_SourceCell], width: int) -> list[list[tuple[int, _SourceCell]]]:
    """Each row's cells with their column indexes. A row ends when its columns are covered."""
    rows: list[list[tuple[int, _SourceCell]]] = [[]]
    # For each column, the index of the first row that no earlier cell covers.
    free_rows = [0] * width
    column = 0
    for cell in cells:
        while column >= width or free_rows[column] >= len(rows):
            column += 1
            if column >= width:
                rows.append([])
                column = 0
        rows[-1].append((column, cell))
        for covered in range(column, min(column + cell.column_span, width)):
            free_rows[covered] = len(rows) - 1 + cell.row_span
        check_elements(len(rows) * width, "table cells")
    return rows
