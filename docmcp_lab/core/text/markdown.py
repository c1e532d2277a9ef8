"""The block structure of Markdown: headings, fences, tables and the text between them."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Literal

from docmcp_lab.core.text.markdown_rules import get_block_parser, get_inline_parser

if TYPE_CHECKING:
    from markdown_it.token import Token

_BREAK = r"(?:\r\n?|\n)"
# YAML must open with a field, after any comments, or a leading horizontal rule would match.
FRONT_MATTER = re.compile(
    rf"(?:---[ \t]*{_BREAK}(?=[\w\"'#-][^\r\n]*:|(?:(?:#[^\r\n]*+)?{_BREAK})++[\w-]++:\s)"
    rf"|(?P<toml>\+\+\+)[ \t]*{_BREAK})"
    rf"(?P<fields>.*?){_BREAK}(?(toml)\+\+\+|(?:---|\.\.\.))[ \t]*(?:{_BREAK}|\Z)",
    re.DOTALL,
)
LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
# Possessive, so that a data URL does not cost a backtracking entry for each character.
LINK = re.compile(r"!?\[((?:[^\[\]\n]++|\[[^\[\]\n]*+\])*+)\]\(((?:[^()\n]++|\([^()\n]*+\))*+)\)")
# A title or heading is indexed with every chunk below it, so a long one would multiply a page's size.
MAX_TITLE_CHARACTERS = 500

EXPLICIT_ANCHOR = re.compile(r"\{(?:/\*)?\s?:?\s?#([^\s{}*]{1,500}+)[^{}]*+\}$")
# Pandoc's and kramdown's attributes, as in {.unnumbered}, {: .no_toc}, {-} and {.wide #anchor}.
_HEADING_ATTRIBUTES = re.compile(
    r"""\s\{:?(?: ?(?:[.#][\w:-]++|[\w-]++=(?:"[^"{}]*+"|[\w-]++)))++ ?\}$|\s\{-\}$"""
)
_HEADING_TAG = re.compile(
    r"(`[^`]*+`)|(?<!\\)</?(?:a|span|img|code|kbd|tt|em|strong|b|br|i|sub|sup|small|Badge)\b[^<>]*>"
)
_ANCHOR_ATTRIBUTE = re.compile(r"""<(?:a|span)\b[^<>]*?\s(?:id|name)=["']?([^\s"'<>]+)""")
_DUNDER = re.compile(r"(`[^`]*+`)|(?<![\w\\])__([a-z][a-z\d_]*)__(?!\w)")
_INLINE_MARKUP = re.compile(r"[`*&\[\\]|\b_")
_HEADING_NOISE = re.compile(r"[¶\u200b]")
_CODE_OR_LINK = re.compile(rf"(?s:```.*?(?:```|\Z))|`[^`\n]+`|{LINK.pattern}")


@dataclass(frozen=True, slots=True)
class Block:
    """`markdown[start:end]`. Only headings have a level, title and anchor."""

    kind: Literal["front_matter", "heading", "fence", "table", "text"]
    start: int
    end: int
    level: int = 0
    title: str = ""
    anchor: str = ""


def parse_blocks(markdown: str) -> list[Block]:
    """Whole-line blocks that cover `markdown` without gap or overlap; blank lines join the block above."""
    front_matter = FRONT_MATTER.match(markdown)
    body_start = front_matter.end() if front_matter else 0
    lines = LINE.findall(markdown, body_start)
    offsets = list(accumulate(map(len, lines), initial=body_start))
    blocks = [Block("front_matter", 0, body_start)] if front_matter else []
    block_starts = dict(_find_block_starts(get_block_parser().parse(markdown[body_start:]), lines))
    starts = sorted({0, *block_starts} if lines else ())
    for line, next_line in zip(starts, [*starts[1:], len(lines)], strict=False):
        kind, level, title, anchor = block_starts.get(line, _TEXT_START)
        blocks.append(Block(kind, offsets[line], offsets[next_line], level, title, anchor))
    return blocks


def strip_link_targets(excerpt: str) -> str:
    """For a person to read: links become their text, and code stays as it is."""
    return _CODE_OR_LINK.sub(lambda match: match[0] if match[1] is None else match[1], excerpt)


def parse_headings(markdown: str) -> list[Block]:
    return [block for block in parse_blocks(markdown) if block.kind == "heading"]


def extend_heading_path(heading_path: list[Block], heading: Block) -> list[Block]:
    """The path to `heading`, given the path to the heading before it."""
    return [*(parent for parent in heading_path if parent.level < heading.level), heading]


def slugify(title: str) -> str:
    """The anchor that GitHub and most site generators give a heading."""
    return re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")


def format_code_block(code: str, language: str = "") -> str:
    """`code` inside a fence longer than any run of backticks in it."""
    fence = "`" * max((len(run) + 1 for run in re.findall(r"`{3,}", code)), default=3)
    return f"{fence}{language}\n{code.rstrip(chr(10))}\n{fence}"


_BlockStart = tuple[Literal["heading", "fence", "table", "text"], int, str, str]
_TEXT_START: _BlockStart = ("text", 0, "", "")


def _find_block_starts(tokens: list[Token], lines: list[str]) -> Iterator[tuple[int, _BlockStart]]:
    """Each block's first line. A later entry for the same line replaces an earlier one."""
    anchor_counts: Counter[str] = Counter()
    for index, token in enumerate(tokens):
        if token.map is None or token.map[0] >= len(lines):
            continue
        start_line, end_line = token.map
        if token.type == "heading_open" and token.level == 0:
            title, anchor = _parse_heading(tokens[index + 1].content, anchor_counts)
            yield start_line, ("heading", int(token.tag[1]), title, anchor)
        elif token.type in ("fence", "table_open"):
            yield start_line, ("fence" if token.type == "fence" else "table", 0, "", "")
        elif token.type == "raw_block":
            yield start_line, _TEXT_START
        elif token.type in ("paragraph_open", "code_block", "hr", "list_item_open"):
            yield start_line, _TEXT_START
            continue
        else:
            continue
        # Link definitions leave no token, so whatever follows needs its own entry.
        following = next((line for line in range(end_line, len(lines)) if lines[line].strip()), None)
        if following is not None:
            yield following, _TEXT_START


def _parse_heading(source: str, anchor_counts: Counter[str]) -> tuple[str, str]:
    """The title as plain text, and its anchor: the one that `source` states, or else the title's slug."""
    source = source[: 4 * MAX_TITLE_CHARACTERS]
    anchor = ""
    if attributes := EXPLICIT_ANCHOR.search(source) or _HEADING_ATTRIBUTES.search(source):
        source = source[: attributes.start()]
        anchor = "".join(re.findall(r"#([^\s{}*]+)", attributes[0])[:1])
    for tag in _HEADING_TAG.finditer(source):
        if not anchor and (attribute := _ANCHOR_ATTRIBUTE.match(tag[0])):
            anchor = attribute[1]
    text = _render_inline_text(_HEADING_TAG.sub(lambda tag: tag[1] or " " * tag[0].startswith("<br"), source))
    title = " ".join(_HEADING_NOISE.sub("", text).split())[:MAX_TITLE_CHARACTERS]
    if anchor:
        return title, anchor
    anchor = slugify(title)
    anchor_counts[anchor] += 1
    return title, anchor if anchor_counts[anchor] == 1 else f"{anchor}-{anchor_counts[anchor] - 1}"


def _render_inline_text(source: str) -> str:
    """Badges and permalink signs are dropped. An image counts only if there is no other text."""
    if not _INLINE_MARKUP.search(source):
        return source
    # In a heading, __init__ is a name rather than bold text.
    source = _DUNDER.sub(lambda match: match[1] or rf"\_\_{match[2]}\_\_", source.replace("[#](", "[]("))
    tokens = get_inline_parser().parseInline(source)[0].children or []
    text = "".join(
        " " if token.type.endswith("break") else token.content for token in tokens if token.tag != "img"
    )
    return text if text.strip() else "".join(token.content for token in tokens)
