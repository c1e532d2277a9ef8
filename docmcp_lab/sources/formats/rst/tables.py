"""The cells of reStructuredText's grid and simple tables."""

import re
from itertools import pairwise
from unicodedata import east_asian_width

_GRID_BORDER = re.compile(r"\+(?:[-=]++\+)++")
_SIMPLE_BORDER = re.compile(r"=++(?: ++=++)++")


def _parse_grid_table(lines: list[str], start: int) -> tuple[list[list[str]], int]:
    """The rows of the table that begins at `start`, and the index of the next line."""
    end = next(
        (index for index in range(start, len(lines)) if lines[index][:1] not in ("+", "|")), len(lines)
    )
    borders = filter(_GRID_BORDER.fullmatch, lines[start:end])
    corners = {offset for border in borders for offset in _find_offsets(r"\+", border)}
    rows: list[list[str]] = [[]]
    for line in map(_pad_wide_characters, lines[start + 1 : end]):
        if _GRID_BORDER.fullmatch(line):
            rows.append([])
            continue
        boundaries = [index for index in _find_offsets(r"[|+]", line) if index in corners]
        cells = [line[left + 1 : right] for left, right in pairwise(boundaries)]
        _append_line(rows[-1], [cell if cell.strip("-=") else "" for cell in cells])
    return [row for row in rows if row], end


def _parse_simple_table(lines: list[str], start: int) -> tuple[list[list[str]], int]:
    """The rows of the table that begins at `start`, and the index of the next line."""
    column_starts = _find_offsets("=+", lines[start])
    rows: list[list[str]] = []
    for end in range(start + 1, len(lines)):
        line = _pad_wide_characters(lines[end])
        if _SIMPLE_BORDER.fullmatch(line) and not "".join(lines[end + 1 : end + 2]):
            return rows, end + 1
        if line.strip("=- "):
            cells = [line[left:right] for left, right in pairwise([*column_starts[: len(line)], len(line)])]
            if cells[0].strip() or not rows:
                rows.append([])
            _append_line(rows[-1], cells)
    return [], len(lines)


def _find_offsets(pattern: str, line: str) -> list[int]:
    return [match.start() for match in re.finditer(pattern, line)]


def _pad_wide_characters(line: str) -> str:
    """East Asian wide characters occupy two columns, so each is followed by a NUL."""
    if line.isascii():
        return line
    return "".join(f"{char}\0" if east_asian_width(char) in "WF" else char for char in line)


def _append_line(row: list[str], cells: list[str]) -> None:
    row += [""] * (len(cells) - len(row))
    for index, cell in enumerate(cells):
        row[index] += cell.replace("\0", "").rstrip() + "\n"


# By the pattern of a table's top border.
TABLE_PARSERS = {_GRID_BORDER: _parse_grid_table, _SIMPLE_BORDER: _parse_simple_table}
