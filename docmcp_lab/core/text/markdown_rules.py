"""The markdown-it parsers, with rules for what documentation sites add to CommonMark."""

import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock

_FENCE = re.compile(r"`{3,}+(?!.*`)|~{3,}")
# The start of a block whose lines are not Markdown: a comment, raw HTML, or a Liquid or Hugo code tag.
_RAW_BLOCK = re.compile(
    r"<!--|<(?P<html>pre|script|style|textarea)[\s>]"
    r"|\{%-?\s*(?P<liquid>highlight|codeblock|code|comment)\b"
    r"|\{\{[<%]\s*(?P<hugo>highlight|code(?:-?block)?|text|command|terminal)\s"
)
_TAGS = r"(?:</?(?:a|br|center|div|header|img|p|section|span|summary)\b[^<>]*+>[ \t]*+)*+"
_HTML_HEADING = re.compile(
    rf"{_TAGS}<h(?P<level>[1-6])(?P<attributes>\s[^<>]*+)?>(?P<title>(?:[^<]|<(?!/?h[1-6]))*+)</h(?P=level)>"
    rf"[ \t]*+{_TAGS}$",
    re.IGNORECASE | re.MULTILINE,
)
_MAX_HTML_HEADING_CHARACTERS = 2000


def _match_raw_block(state: StateBlock, start_line: int, end_line: int, silent: bool) -> bool:
    """Consumes the lines up to the block's terminator, so that a `#` in them is no heading."""
    opening = _RAW_BLOCK.match(state.src, state.bMarks[start_line] + state.tShift[start_line])
    if opening is None:
        return False
    name = opening["html"] or opening["liquid"] or opening["hugo"]
    terminator = rf"(?:</|\{{%-?\s*end|\{{\{{[<%]\s*/\s*){name}\b" if name else "-->"
    # Remembering that a terminator is missing keeps many unclosed blocks from taking quadratic time.
    closing = None if terminator in state.env else re.compile(terminator).search(state.src, opening.end())
    if closing is None:
        state.env[terminator] = None
        return False
    if closing.start() <= state.eMarks[start_line] or closing.start() > state.eMarks[end_line - 1]:
        return False
    if not silent:
        state.line = start_line + state.src.count("\n", opening.start(), closing.end()) + 1
        is_code = name not in (None, "comment", "pre", "script", "style")
        state.push("fence" if is_code else "raw_block", "", 0).map = [start_line, state.line]
    return True


def _match_html_heading(state: StateBlock, start_line: int, end_line: int, silent: bool) -> bool:
    """An `<h1>` to `<h6>` element that shares its lines with tags only."""
    start = state.bMarks[start_line] + state.tShift[start_line]
    end = min(state.eMarks[end_line - 1], start + _MAX_HTML_HEADING_CHARACTERS)
    heading = None if state.is_code_block(start_line) else _HTML_HEADING.match(state.src, start, end)
    if heading and not silent:
        state.line = start_line + heading[0].count("\n") + 1
        state.push("heading_open", f"h{heading['level']}", 0).map = [start_line, state.line]
        # As an anchor element, the heading's id is found like one in a Markdown heading.
        state.push("inline", "", 0).content = f"<a{heading['attributes'] or ''}>{heading['title']}"
    return heading is not None


def _match_indented_fence(state: StateBlock, start_line: int, end_line: int, silent: bool) -> bool:
    """A fence indented by four or more spaces, as MDX components and MkDocs admonitions hold them."""

    def get_line(line: int) -> str:
        return state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]]

    opening = _FENCE.match(get_line(start_line)) if state.is_code_block(start_line) else None
    if opening is None:
        return False
    for line in range(start_line + 1, end_line):
        if get_line(line).startswith(opening[0]) and state.sCount[line] < state.sCount[start_line] + 4:
            if get_line(line).strip(opening[0][0] + " \t") or not state.is_code_block(line):
                return False
            if not silent:
                state.line = line + 1
                state.push("fence", "code", 0).map = [start_line, state.line]
            return True
    return False


def _match_line_above_fence(state: StateBlock, start_line: int, end_line: int, silent: bool) -> bool:
    """Ends a paragraph that would otherwise run on into the fence below it."""
    if start_line + 1 >= end_line or not _match_indented_fence(state, start_line + 1, end_line, silent=True):
        return False
    if not silent:
        state.line = start_line + 1
        state.push("paragraph_open", "p", 0).map = [start_line, state.line]
    return True


def _match_table_extent(state: StateBlock, start_line: int, end_line: int, silent: bool) -> bool:
    """markdown-it's table rule without cell tokens: short rows can produce 100 of them per input byte."""
    from markdown_it.rules_block import table

    if not table(state, start_line, end_line, True):
        return False
    if not silent:
        parent, state.parentType = state.parentType, "table"
        interrupting = state.md.block.ruler.getRules("blockquote")
        line = start_line + 2
        while (
            line < end_line
            and state.sCount[line] >= state.blkIndent
            and not (state.isEmpty(line) or state.is_code_block(line))
            and not any(rule(state, line, end_line, True) for rule in interrupting)
        ):
            line += 1
        state.line, state.parentType = line, parent
        state.push("table_open", "table", 0).map = [start_line, line]
    return True


@cache
def get_block_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    # HTML blocks are off because they would swallow the fences inside JSX components.
    parser = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["inline", "text_join"])
    parser.block.ruler.at("table", _match_table_extent, {"alt": ["paragraph", "reference"]})
    parser.block.ruler.before("table", "indented_fence", _match_indented_fence, {"alt": ["paragraph"]})
    parser.block.ruler.before("lheading", "line_above", _match_line_above_fence, {"alt": ["paragraph"]})
    parser.block.ruler.before("table", "raw_block", _match_raw_block, {"alt": ["paragraph"]})
    parser.block.ruler.before("table", "html_heading", _match_html_heading, {"alt": ["paragraph"]})
    return parser


@cache
def get_inline_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False})
