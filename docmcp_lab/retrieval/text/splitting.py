"""Splits the Markdown of a page into spans, by section or by window."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from docmcp_lab.core.records import Page
from docmcp_lab.core.text.markdown import LINE, Block, extend_heading_path, parse_blocks, parse_headings
from docmcp_lab.retrieval.text.plain_text import extract_plain_text


class Span(NamedTuple):
    """A chunk as a chunker yields it: `markdown` is shown, `body` is indexed, `start` is its page offset."""

    start: int
    markdown: str
    body: str
    headings: tuple[str, ...] = ()
    anchor: str = ""


def list_section_starts(page: Page) -> list[Span]:
    """An empty span at the start of the page and at each heading, with the heading path there."""
    heading_path: list[Block] = []
    spans = [Span(0, "", "")]
    for heading in parse_headings(page.markdown):
        heading_path = extend_heading_path(heading_path, heading)
        spans.append(_merge_spans([], heading_path, page.title))
    return spans


def split_windows(markdown: str, size: int, overlap: int) -> Iterator[Span]:
    for start in range(0, max(len(markdown) - overlap, 1), size - overlap):
        window = markdown[start : start + size]
        yield Span(start, window, extract_plain_text(window))


def split_sections(page: Page, size: int) -> Iterator[Span]:
    heading_path: list[Block] = []
    pending: list[Span] = []
    character_count = 0
    for block in parse_blocks(page.markdown):
        if block.kind == "heading":
            # A heading without text appears in its subsections' heading paths, or else as an empty chunk.
            if pending or (heading_path and heading_path[-1].level >= block.level):
                yield _merge_spans(pending, heading_path, page.title)
            heading_path = extend_heading_path(heading_path, block)
            pending, character_count = [], 0
        elif block.kind != "front_matter":
            for span in _split_block(page.markdown, block, size):
                if pending and span.body and character_count + len(span.body) > size:
                    yield _merge_spans(pending, heading_path, page.title)
                    pending, character_count = [], 0
                if span.body or pending:
                    pending.append(span)
                    character_count += len(span.body) + 1
    if pending or heading_path:
        yield _merge_spans(pending, heading_path, page.title)


def _merge_spans(spans: list[Span], heading_path: list[Block], title: str) -> Span:
    below_title = (
        heading_path[1:]
        if heading_path and heading_path[0].title.casefold() == title.casefold()
        else heading_path
    )
    return Span(
        spans[0].start if spans else heading_path[-1].start,
        "".join(span.markdown for span in spans).strip("\r\n"),
        " ".join(span.body for span in spans if span.body),
        tuple(heading.title for heading in below_title),
        below_title[-1].anchor if below_title else "",
    )


def _split_block(markdown: str, block: Block, size: int) -> Iterator[Span]:
    """The block, cut if it is too long. Each piece of a fence is fenced; each of a table has its header."""
    source, code = markdown[block.start : block.end], block.kind == "fence"
    body = extract_plain_text(source, code=code)
    # A block up to 25% over `size` stays whole, to avoid a very short remainder.
    if len(body) <= size * 1.25:
        yield Span(block.start, source, body)
        return
    lines = LINE.findall(source.rstrip() + "\n")
    head, tail = "", ""
    if code and (fence := re.search(r"`{3,}|~{3,}", lines[0])):
        head = lines.pop(0)
        tail = f"{re.sub(r'[^>]', ' ', head[: fence.start()])}{fence[0]}\n"
        if lines and fence[0] in lines[-1] and not lines[-1].strip(f"{fence[0][0]}> \t\r\n"):
            lines.pop()
    elif block.kind == "table" and len(lines) > 2 and len(extract_plain_text(lines[0])) < size:
        head, lines = lines[0] + lines[1], lines[2:]
    start = block.start + len(head)
    remaining_characters = size - min(len(extract_plain_text(head, code=code)), size // 2)
    for text in _pack_lines(lines, remaining_characters, block):
        wrapped = head + text + ("\n" if head and not text.endswith("\n") else "") + tail
        yield Span(start, wrapped + ("\n" if head else ""), extract_plain_text(wrapped, code=code))
        start += len(text)


def _pack_lines(lines: list[str], size: int, block: Block) -> Iterator[str]:
    """Consecutive runs of `lines` of about `size` indexed characters; prose is cut between sentences."""
    if block.kind == "text":
        lines = re.split(r"(?<=[.!?:][ \n])|(?<=[。！？])", "".join(lines) + "\n")
    max_line_length = size * (4 if block.kind == "table" else 1)
    buffer, character_count = "", 0
    for line in lines:
        for unit in _split_long_line(line, max_line_length):
            length = len(extract_plain_text(unit, code=block.kind == "fence")) + 1
            if buffer and character_count + length > size:
                yield buffer
                buffer, character_count = "", 0
            buffer, character_count = buffer + unit, character_count + length
    if buffer:
        yield buffer


def _split_long_line(text: str, size: int) -> Iterator[str]:
    start = 0
    while len(text) - start > size:
        space_index = max(text.rfind(space, start + size // 2, start + size) for space in " \n")
        end = space_index + 1 if space_index >= 0 else start + size
        yield text[start:end]
        start = end
    yield text[start:]
