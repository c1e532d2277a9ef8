"""Finds a PDF's headings: those of its outline, and lines in a heading's font."""

import re
import unicodedata
from collections import Counter, defaultdict
from typing import NamedTuple

from docmcp_lab.sources.documents.pdf.lines import Line

MAX_HEADING_LINES = 3
_MAX_HEADING_CHARACTERS = 200
_SECTION_NUMBER = re.compile(r"(?:\d{1,3}|[A-Z])((?:\.\d{1,3})+)\.?\s+\S")
# What a printed heading may have before the outline's title, as in "2.1" or "Appendix A".
_LABEL = re.compile(r"(?:[^\W\d]+ )?(?:\d+|[A-Z]|[IVXL]+)(?:\.\d+)*[.:)]?")


class OutlineEntry(NamedTuple):
    """`top` is the destination's height on the page, in points."""

    level: int
    title: str
    page_number: int
    top: float


class Heading(NamedTuple):
    """It replaces `line_count` lines, which is 0 if its title is not printed on the page."""

    level: int
    title: str
    line_count: int


def find_headings(
    lines: list[Line], outline: list[OutlineEntry], body_size: float
) -> dict[int, list[Heading]]:
    """Map indexes into `lines` to the headings that start there."""
    headings = _locate_outline(lines, outline, body_size)
    levels_by_size: dict[float, Counter[int]] = defaultdict(Counter)
    used_indexes: set[int] = set()
    for index, located_headings in headings.items():
        for heading in located_headings:
            used_indexes.update(range(index, index + heading.line_count))
            if heading.line_count:
                levels_by_size[lines[index + heading.line_count - 1].size][heading.level] += 1
    # An outline often stops at the second level. The lines before its first entry are front matter.
    spans = _find_styled_spans(lines, min(headings, default=0), used_indexes, body_size)
    sizes = sorted({lines[span[-1]].size for span in spans} | levels_by_size.keys(), reverse=True)
    levels, level = {}, 0
    for size in sizes:
        counts = levels_by_size[size]
        level = levels[size] = counts.most_common(1)[0][0] if counts else level + 1
    for span in spans:
        title = _join_lines(lines[span.start : span.stop])
        headings[span.start].append(Heading(levels[lines[span[-1]].size], title, len(span)))
    return headings


def _locate_outline(
    lines: list[Line], outline: list[OutlineEntry], body_size: float
) -> dict[int, list[Heading]]:
    indexes_by_page = defaultdict(list)
    for index, line in enumerate(lines):
        indexes_by_page[line.page_number].append(index)
    keys = [_normalize_title(line.text) for line in lines]
    headings: dict[int, list[Heading]] = defaultdict(list)
    used_indexes: set[int] = set()
    for entry in outline:
        # Some generators put the destination at the end of the previous page.
        indexes = [*indexes_by_page[entry.page_number], *indexes_by_page[entry.page_number + 1][:3]]
        below = (
            index
            for index in indexes
            if lines[index].baseline <= entry.top or lines[index].page_number > entry.page_number
        )
        if (destination := next(below, indexes[-1] if indexes else None)) is None:
            continue
        key = _normalize_title(entry.title)
        spans = [span for index in indexes if (span := _match_title(lines, keys, index, key))]
        spans = [span for span in spans if used_indexes.isdisjoint(span)]
        if spans:
            span = min(
                spans, key=lambda span: (lines[span[-1]].size <= body_size, abs(span.start - destination))
            )
            used_indexes.update(span)
            title = _join_lines(lines[span.start : span.stop])
            headings[span.start].append(Heading(entry.level, title, len(span)))
        elif entry.title:
            headings[destination].append(Heading(entry.level, entry.title, 0))
    return headings


def _match_title(lines: list[Line], keys: list[str], start: int, key: str) -> range | None:
    """The lines from `start` that spell the title `key`, after an optional label."""
    printed = ""
    for end in range(start + 1, min(start + MAX_HEADING_LINES, len(lines)) + 1):
        printed += keys[end - 1]
        if key and keys[start] and printed.endswith(key):
            words = " ".join(line.text for line in lines[start:end]).split()
            labels = (" ".join(words[:count]) for count in (1, 2))
            prefix = printed.removesuffix(key)
            if not prefix or any(
                _LABEL.fullmatch(label) and _normalize_title(label) == prefix for label in labels
            ):
                return range(start, end)
    return None


def _find_styled_spans(
    lines: list[Line], start: int, used_indexes: set[int], body_size: float
) -> list[range]:
    """Runs of lines in a larger font than the body, and bold lines with a section number."""
    spans: list[range] = []
    for index in range(start, len(lines)):
        line, previous = lines[index], lines[index - 1]
        if index in used_indexes:
            continue
        has_number = _SECTION_NUMBER.match(line.text)
        is_large = (
            min(line.size, line.words[0].size) > (1.05 if line.main_word.font.is_bold else 1.12) * body_size
        )
        is_bold = line.size >= body_size and line.words[0].font.is_bold and line.main_word.font.is_bold
        if spans and spans[-1].stop == index and line.page_number == previous.page_number and not has_number:
            is_wrapped = (
                line.size == previous.size and 0 < previous.baseline - line.baseline < 1.5 * line.size
            )
            follows_label = is_large and _LABEL.fullmatch(previous.text)
            if follows_label or (is_wrapped and (is_large or is_bold)):
                spans[-1] = range(spans[-1].start, index + 1)
                continue
        if (is_large and line.monospace_share < 1) or (is_bold and has_number):
            spans.append(range(index, index + 1))
    titles = (_join_lines(lines[span.start : span.stop]) for span in spans)
    return [
        span
        for span, title in zip(spans, titles, strict=True)
        if len(span) <= MAX_HEADING_LINES
        and len(title) <= _MAX_HEADING_CHARACTERS
        and _normalize_title(title)[1:]
    ]


def _join_lines(lines: list[Line]) -> str:
    return " ".join(line.text for line in lines)


def _normalize_title(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))
