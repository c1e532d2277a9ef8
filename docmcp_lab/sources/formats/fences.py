"""Locates fenced code blocks in text that is not yet valid Markdown."""

import re
from collections.abc import Iterator

_FENCE_LINE = re.compile(r"^[ \t>]*(?:(?:[-*+]|\d{1,9}[.)]) +)?(`{3,}+|~{3,}+)([^\n]*)$", re.MULTILINE)


def normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def find_fence_spans(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each fenced block, at any indentation.

    Unlike in CommonMark, an unclosed fence is ignored, so that one broken page of a dump cannot hide the
    later ones. A fence is unclosed if the same delimiter opens again with a language, or the text ends.
    """
    opening = None
    for line in _FENCE_LINE.finditer(text):
        delimiter, info = line[1], line[2].strip()
        if delimiter[0] == "`" and "`" in info:
            continue
        if opening is None or (info and delimiter == opening[1]):
            opening = line
        elif not info and delimiter.startswith(opening[1]):
            yield opening.start(), line.end()
            opening = None


def mask_code_blocks(text: str) -> str:
    """`text` with each fenced block overwritten by filler of the same length."""
    parts, position = [], 0
    for start, end in find_fence_spans(text):
        parts += [text[position:start], "\0" * (end - start)]
        position = end
    return "".join([*parts, text[position:]])
