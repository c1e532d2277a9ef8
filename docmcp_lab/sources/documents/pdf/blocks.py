"""Groups the lines between two headings into paragraphs, list items, tables and code blocks."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

from docmcp_lab.core.text.markdown import format_code_block
from docmcp_lab.sources.documents.pdf.lines import Line, Word
from docmcp_lab.sources.formats.writing import format_code_span, format_pipe_table

_BULLET = re.compile(r"[•◦▪▫‣⁃●○■□\uf0a7\uf0b7]\s*|[-–*] ")
_ITEM_NUMBER = re.compile(r"\d{1,2}[.)] ")
_BLOCK_SYNTAX = re.compile(r"^(?=[#>=|]|~~~|```|---)")
_CJK = re.compile(r"[\u3000-\u9fff\uff00-\uffef]")
# Typesetters curl the quotation marks of code, and mark the lines that they wrap.
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
_WRAP_MARKER = re.compile(r" ?(?:←-|[↩↵⏎])\n *")
_MAX_COLUMN = 200


class _Row(NamedTuple):
    lines: list[Line]
    cells: list[list[Word]]


class BlockWriter:
    """`lines` are all lines of the document, which determine its line spacing and its compound words."""

    def __init__(self, lines: list[Line], body_size: float) -> None:
        gaps = (_get_gap(*pair) for pair in pairwise(lines) if pair[0].size == pair[1].size == body_size)
        sorted_gaps = sorted(gap for gap in gaps if 0.9 < gap < 2.5)
        self._line_spacing = sorted_gaps[len(sorted_gaps) // 4] if sorted_gaps else 1.2
        self._words = {word for line in lines for word in re.findall(r"\w+(?:-\w+)?", line.text.lower())}

    def write_blocks(self, lines: list[Line]) -> Iterator[str]:
        code_flags = self._find_code_lines(lines)
        for is_code, group in groupby(zip(lines, code_flags, strict=True), lambda pair: pair[1]):
            run = [line for line, _ in group]
            if is_code:
                yield _format_code(run)
                continue
            for cell_count, row_group in groupby(self._group_rows(run), lambda row: len(row.cells)):
                rows = list(row_group)
                if cell_count > 1 and len(rows) > 1:
                    yield format_pipe_table([list(map(_format_words, row.cells)) for row in rows])
                else:
                    yield from self._write_paragraphs([line for row in rows for line in row.lines])

    def _group_rows(self, lines: list[Line]) -> list[_Row]:
        """A line that starts below a later cell of a row continues that row."""
        rows: list[_Row] = []
        for line in lines:
            cells = _split_cells(line)
            previous_cells = rows[-1].cells if rows and _get_gap(rows[-1].lines[-1], line) > 0 else []
            columns = [_find_column(previous_cells, cell) for cell in cells]
            if all(columns):
                rows[-1].lines.append(line)
                for column, cell in zip(columns, cells, strict=True):
                    self._append_line(previous_cells[column], cell)
            else:
                rows.append(_Row([line], cells))
        return rows

    def _find_code_lines(self, lines: list[Line]) -> list[bool]:
        """A monospace line is code unless it only continues a paragraph that wrapped."""
        prose_lines = [line for line in lines if line.monospace_share < 0.5]
        left_margin = min((line.left for line in prose_lines), default=0)
        right_margin = max((line.words[-1].right for line in prose_lines), default=0)
        flags: list[bool] = []
        for previous, line in zip([None, *lines], lines, strict=False):
            starts_as_code = line.words[0].font.is_monospace and not _CJK.match(line.text)
            is_adjacent = previous is not None and 0 < _get_gap(previous, line) < 1.15 * self._line_spacing
            if previous and is_adjacent and not flags[-1]:
                next_word_width = line.words[0].right - line.left + line.size
                is_wrapped = previous.words[-1].right + next_word_width > right_margin
                is_continuation = is_wrapped and line.left < previous.left + 2 * line.size
                flags.append(
                    line.monospace_share == 1 and (not is_continuation or previous.text.endswith(":"))
                )
            elif previous and is_adjacent:
                # Comments and placeholders in code are often set in a proportional font.
                is_aligned = line.left > previous.left - 1 and line.size == previous.size
                flags.append(starts_as_code and (line.monospace_share > 0.5 or is_aligned))
            else:
                is_display = (
                    line.left > left_margin + line.size and line.words[-1].right < 0.85 * right_margin
                )
                flags.append(starts_as_code and line.monospace_share > (0.3 if is_display else 0.85))
        return flags

    def _write_paragraphs(self, lines: list[Line]) -> Iterator[str]:
        paragraphs: list[list[Line]] = []
        for line in lines:
            if not paragraphs or self._starts_paragraph(paragraphs[-1], line):
                paragraphs.append([])
            paragraphs[-1].append(line)
        for paragraph in paragraphs:
            words = list(paragraph[0].words)
            for line in paragraph[1:]:
                self._append_line(words, line.words)
            text = _format_words(words)
            bullet = _BULLET.match(text)
            yield f"- {text[bullet.end() :]}" if bullet else _BLOCK_SYNTAX.sub("\\\\", text)

    def _starts_paragraph(self, paragraph: list[Line], line: Line) -> bool:
        previous, gap = paragraph[-1], _get_gap(paragraph[-1], line)
        ends_sentence = previous.text.endswith((".", ":", "?", "!", "。"))
        if _BULLET.match(line.text) or (ends_sentence and _ITEM_NUMBER.match(line.text)):
            return True
        if gap <= 0:
            return ends_sentence or line.size != previous.size
        is_indented = ends_sentence and len(paragraph) > 1 and abs(line.left - previous.left) > line.size / 2
        return is_indented or gap > 1.2 * self._line_spacing

    def _append_line(self, words: list[Word], next_words: list[Word]) -> None:
        """Extend `words` in place, and undo the hyphenation between the two lines."""
        last, first = words[-1], next_words[0]
        is_hyphenated = last.text.endswith("-") and last.text[:-1][-1:].isalnum()
        if is_hyphenated and first.text[0].islower() and not last.font.is_monospace:
            stem, rest = re.split(r"\W", last.text[:-1])[-1].lower(), re.split(r"\W", first.text)[0].lower()
            if f"{stem}-{rest}" not in self._words or stem + rest in self._words:
                words[-1] = last._replace(text=last.text[:-1])
        is_split_path = last.font.is_monospace and first.font.is_monospace and last.text.endswith("/")
        is_cjk = _CJK.match(last.text[-1]) and _CJK.match(first.text)
        words += [
            first._replace(follows_space=not (is_hyphenated or is_split_path or is_cjk)),
            *next_words[1:],
        ]


def _get_gap(previous: Line, line: Line) -> float:
    """The distance between two baselines in units of the font size, or 0 across pages."""
    if previous.page_number != line.page_number:
        return 0
    return (previous.baseline - line.baseline) / max(previous.size, line.size)


def _split_cells(line: Line) -> list[list[Word]]:
    if _BULLET.match(line.text) or _ITEM_NUMBER.match(line.text):
        return [list(line.words)]
    cells = [[line.words[0]]]
    for previous, word in pairwise(line.words):
        if word.left - previous.right > 1.1 * line.size:
            cells.append([])
        cells[-1].append(word)
    return cells


def _find_column(cells: list[list[Word]], cell: list[Word]) -> int:
    """The index of the cell that `cell` is aligned with, or 0 if there is none."""
    return next((index for index, other in enumerate(cells) if abs(other[0].left - cell[0].left) < 2), 0)


def _format_words(words: list[Word]) -> str:
    parts = []
    for is_code, group in groupby(words, lambda word: word.font.is_monospace and not _CJK.search(word.text)):
        text = "".join(" " * word.follows_space + word.text for word in group)
        parts.append(
            " " * text.startswith(" ") + format_code_span(text.strip().translate(_STRAIGHT_QUOTES))
            if is_code
            else text
        )
    return "".join(parts).strip()


def _format_code(lines: list[Line]) -> str:
    """Rebuild indentation, spacing and blank lines from positions, since a PDF stores none of them."""
    words = [word for line in lines for word in line.words if word.font.is_monospace]
    column_width = max(median((word.right - word.left) / len(word.text) for word in words), 1.0)
    left = min(line.left for line in lines)
    gaps = [_get_gap(*pair) for pair in pairwise(lines)]
    line_spacing = min([1.5, *(gap for gap in gaps if gap > 0.9)])
    rows = []
    for gap, line in zip([0, *gaps], lines, strict=True):
        row, position = "\n" * (gap > 1.5 * line_spacing), left
        for word in line.words:
            space_count = min(round((word.left - position) / column_width), _MAX_COLUMN)
            row, position = row + " " * space_count + word.text, word.right
        rows.append(row)
    return format_code_block(_WRAP_MARKER.sub("", "\n".join(rows)).translate(_STRAIGHT_QUOTES))
