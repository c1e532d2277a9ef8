"""Finds the text that belongs to a PDF's pagination: running headers, footers and contents entries."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from docmcp_lab.sources.documents.pdf.lines import Line

_PAGE_NUMBER = re.compile(r"\d+|\b[ivxl]+\b")
_CONTENTS_ENTRY = re.compile(r"(?:\. ?){4}\s*+[\divxl][\divxl,–\- ]{0,40}$")
_MAX_MARGIN_ROWS = 3


def find_pagination_lines(pages: list[list[Line]], body_size: float) -> set[Line]:
    lines = {line for page in pages for line in page if _CONTENTS_ENTRY.search(line.text[-60:])}
    for direction in (1, -1):
        blocks_by_position = defaultdict(list)
        for page in filter(None, pages):
            if block := _find_margin_block(page, direction, body_size):
                blocks_by_position[round(block[0].baseline)].append(block)
        for blocks in blocks_by_position.values():
            lines.update(_select_running_lines(blocks, len(pages), body_size))
    return lines


def _find_margin_block(page: list[Line], direction: int, body_size: float) -> list[Line]:
    """The top (`direction` 1) or bottom (-1) rows of a page, if a gap separates them from the body."""
    lines = sorted(page, key=lambda line: -direction * line.baseline)
    block = lines[:1]
    for line in lines[1:]:
        if abs(line.baseline - block[-1].baseline) > 1.6 * body_size:
            break
        block.append(line)
    return block if len({round(line.baseline) for line in block}) <= _MAX_MARGIN_ROWS else []


def _select_running_lines(blocks: list[list[Line]], page_count: int, body_size: float) -> Iterator[Line]:
    """Blocks at one position are running text if most of them repeat, or count the pages."""
    if len(blocks) < max(2, page_count / 5):
        return
    texts = [" ".join(line.text for line in block) for block in blocks]
    # Numbered chapter titles also share a position, and differ only in their digits.
    small_blocks = [block for block in blocks if all(line.size <= 1.15 * body_size for line in block)]
    is_on_every_page = len(blocks) >= 0.9 * page_count and len(set(texts)) == 1
    if len(small_blocks) < len(blocks) and not is_on_every_page:
        yield from _select_running_lines(small_blocks, page_count, body_size)
        return
    # The printed page number is at a constant offset from the page's position in the file.
    signatures: list[set[str | int]] = [
        {
            _PAGE_NUMBER.sub("#", text),
            *(int(number) - block[0].page_number for number in _find_edge_numbers(text)),
        }
        for text, block in zip(texts, blocks, strict=True)
    ]
    counts = Counter(signature for block_signatures in signatures for signature in block_signatures)
    repeated_count = sum(
        any(counts[signature] >= _get_minimum_count(signature, len(blocks)) for signature in block_signatures)
        for block_signatures in signatures
    )
    if repeated_count >= 0.7 * len(blocks):
        yield from (line for block in blocks for line in block)


def _find_edge_numbers(text: str) -> list[str]:
    words = text.split()
    return [word for word in (*words[:1], *words[-3:]) if word.isdecimal() and len(word) < 6]


def _get_minimum_count(signature: str | int, block_count: int) -> float:
    """Two equal texts are evidence, but two equal offsets among many pages are chance."""
    return 2 if isinstance(signature, str) else max(2, block_count / 5)
