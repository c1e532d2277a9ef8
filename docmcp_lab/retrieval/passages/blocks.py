"""Splits a chunk into the blocks that a reply shows whole or not at all."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from string import ascii_letters
from typing import NamedTuple

from docmcp_lab.core.text.markdown import LINK, strip_link_targets

ELLIPSIS = "…"
# A longer paragraph is split between sentences, into parts of at least half this size.
_MAX_PARAGRAPH_CHARACTERS = 700
_MAX_LEAD_IN_BYTES = 160
# A block whose visible text is this much link text only leads elsewhere.
_MIN_LINK_SHARE = 0.8
# Sections that only list other pages.
_NAVIGATION_HEADINGS = frozenset(
    {"contents", "members", "on this page", "related topics", "see also", "table of contents"}
)
# Chunks are short and well-formed, so a pattern finds their blocks without a full parse.
_BLOCK = re.compile(
    r"""^(?:
      (?P<code>[ >]*+(?P<fence>`{3,}+|~{3,}+)[^\n]*+(?:\n(?![ >]*+(?P=fence))[^\n]*+)*+(?:\n[^\n]*+)?)
    | (?P<row>[ ]*+\|[^\n]*+)
    | [ \t>]*+\S[^\n]*+                                                 # A paragraph or list item,
      (?:\n(?![ >]*+(?:```|~~~|\|)|[-*+][ ]|\d+\.[ ])[ \t>]*+\S[^\n]*+  # its further lines
        |\n\n++[ ]{2,}+(?!```|~~~|\|)\S[^\n]*+)*+                       # and its indented paragraphs.
    )""",
    re.MULTILINE | re.VERBOSE,
)
_TABLE_RULE = re.compile(r"[ |:]*-[-| :]*")
_SENTENCE_END = re.compile(r"(?<=[^A-Z][.!?])\s+(?=[^a-z])|(?<=[。！？])")
# Comments, HTML link tags, MyST labels and link definitions, outside code spans.
_INVISIBLE = re.compile(
    r"(`[^`\n]+`)|<!--.*?-->|</?a\b[^<>]*>|^\([\w.:-]+\)=$|^[ ]{0,3}\[[^\]\n]+\]:[ ]+\S+$",
    re.DOTALL | re.MULTILINE,
)
# A line such as "> **Warning**", a signature or a file's name, which belongs to the block after it.
_LABEL = re.compile(r"[ >]*(?:\*\*[^*\n]+\*\*|`[^`\n]+`)[\s>]*")
_NAME_ITEM = re.compile(r"[ ]*[-*+] `[^`\n]+`")
_ITEM_START = re.compile(r"[ ]*(?:[-*+]|\d+\.) [^\n]{1,60}(?=\s)")
_PADDING = re.compile(r"[ ]{2,}")
_LETTERS = re.compile(r"[^\W\d_]+")
_ASCII_LETTERS = ascii_letters.encode()


class Block(NamedTuple):
    """`text` has no link targets. `separator` joins it to the previous block. `size` is in UTF-8 bytes."""

    text: str
    lowercase_text: str
    size: int
    separator: str
    is_code: bool = False
    is_navigation: bool = False
    # For a table row, the header row and its rule.
    table_header: str = ""
    # For a later part of a long list item, the item's first words, which name its subject.
    item_start: str = ""


@lru_cache(256)
def split_blocks(markdown: str) -> tuple[Block, ...]:
    """The paragraphs, list items, table rows and code blocks of a chunk's `markdown`."""
    blocks: list[Block] = []
    previous_end, table_header = 0, ""
    for match in _BLOCK.finditer(markdown):
        separator = "\n" if match.start() - previous_end == 1 else "\n\n"
        previous_end, text = match.end(), match[0].rstrip()
        table_header = table_header if match["row"] and separator == "\n" else ""
        follows_row = match["row"] and blocks and separator == "\n" and blocks[-1].text.lstrip()[:1] == "|"
        if match["code"]:
            # A window can end inside a code block.
            is_closed = "\n" in text and text.rpartition("\n")[2].lstrip(" >").startswith(match["fence"])
            blocks.append(
                _create_block(
                    text if is_closed else f"{text}\n{ELLIPSIS}\n{match['fence']}", separator, is_code=True
                )
            )
        elif follows_row and not table_header and _TABLE_RULE.fullmatch(text):
            table_header = f"{blocks.pop().text}\n{'|-' * (text.strip('| ').count('|') + 1)}|"
        elif match["row"]:
            row = _PADDING.sub(" ", _clean_text(text))
            blocks.append(_create_block(row, separator, table_header=table_header))
        elif visible := _clean_text(text):
            is_navigation = len(visible) < len(text) and _is_navigation(text)
            if blocks and _LABEL.fullmatch(blocks[-1].text):
                label = blocks.pop()
                visible, separator = f"{label.text}\n{visible}", label.separator
            first_part, *later_parts = _split_paragraph(visible)
            blocks.append(_create_block(first_part, separator, is_navigation=is_navigation))
            for part in later_parts:
                block = _create_block(part, " ", is_navigation=is_navigation)
                blocks.append(block._replace(item_start=_get_item_start(visible)))
    return tuple(blocks)


def is_fragment(block: Block) -> bool:
    """Whether `block` says nothing alone: it leads elsewhere, or is a label or one name of a list."""
    return block.is_navigation or bool(_LABEL.fullmatch(block.text) or _NAME_ITEM.fullmatch(block.text))


def is_navigation_section(headings: Sequence[str]) -> bool:
    return bool(headings) and headings[-1].lower() in _NAVIGATION_HEADINGS


def is_navigation_chunk(headings: Sequence[str], markdown: str) -> bool:
    if is_navigation_section(headings):
        return True
    # Most chunks have a paragraph without links, which is found far sooner than their blocks are built.
    has_prose = any(match[0][0].isalpha() and "](" not in match[0] for match in _BLOCK.finditer(markdown))
    return not has_prose and "](" in markdown and all(block.is_navigation for block in split_blocks(markdown))


def get_announced_blocks(blocks: Sequence[Block], position: int) -> Sequence[Block]:
    """What block `position` introduces: code after a short lead-in, or the next block after a colon."""
    block, following = blocks[position], blocks[position + 1 :]
    if not following or block.is_code:
        return ()
    first, *others = following
    has_colon = block.text.endswith((":", "：", "**"))
    if first.is_code:
        return (first,) if has_colon or block.size <= _MAX_LEAD_IN_BYTES else ()
    if not has_colon:
        return ()
    if others and others[0].is_code and _LABEL.fullmatch(first.text):
        return first, others[0]
    return (first,)


def truncate_block(block: Block, max_bytes: int) -> Block | None:
    """The start of `block` with an ellipsis, closed again if it is fenced. None if nothing would remain."""
    closing = f"\n{ELLIPSIS}\n{block.text.rpartition('\n')[2]}" if block.is_code else f" {ELLIPSIS}"
    prefix = block.text.encode()[: max(0, max_bytes - len(closing.encode()))].decode(errors="ignore")
    # The opening fence does not count as a line, or one long line of code would leave the block empty.
    prefix = prefix.rpartition("\n" if prefix.count("\n") > block.is_code else " ")[0] or prefix
    if not prefix or (block.is_code and "\n" not in prefix):
        return None
    text = prefix + closing
    return block._replace(text=text, size=len(text.encode()))


def _create_block(
    text: str, separator: str, *, is_code: bool = False, is_navigation: bool = False, table_header: str = ""
) -> Block:
    return Block(text, text.lower(), len(text.encode()), separator, is_code, is_navigation, table_header)


def _get_item_start(text: str) -> str:
    match = _ITEM_START.match(text)
    return f"{match[0]} {ELLIPSIS} " if match else ""


def _clean_text(markdown: str) -> str:
    if "](" in markdown:
        markdown = strip_link_targets(markdown)
    if "<" in markdown or markdown.startswith(("(", "[")):
        markdown = _INVISIBLE.sub(r"\1", markdown).strip("\n").rstrip()
    return markdown


def _is_navigation(markdown: str) -> bool:
    parts = LINK.split(markdown)  # Text, a link's text, its target, and so on.
    link_letters = _count_letters("".join(parts[1::3]))
    other_letters = _count_letters("".join(parts[::3]))
    return link_letters > _MIN_LINK_SHARE * (link_letters + other_letters)


def _count_letters(text: str) -> int:
    if text.isascii():
        return len(text) - len(text.encode().translate(None, _ASCII_LETTERS))
    return sum(map(len, _LETTERS.findall(text)))


def _split_paragraph(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > _MAX_PARAGRAPH_CHARACTERS:
        boundary = _SENTENCE_END.search(text, start + _MAX_PARAGRAPH_CHARACTERS // 2)
        if not boundary or len(text) - boundary.end() < _MAX_PARAGRAPH_CHARACTERS // 7:
            break
        yield text[start : boundary.start()]
        start = boundary.end()
    yield text[start:]
