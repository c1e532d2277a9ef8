"""A Markdown parser for the admonitions, tabs and collapsibles of common site generators."""

import re
from functools import cache
from textwrap import dedent

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, html_block
from mdit_py_plugins.footnote import footnote_plugin

# Admonition kind -> CSS class.
NOTES = {
    **dict.fromkeys(
        ["note", "info", "notice", "seealso", "see also", "admonition", "callout", "aside"], "note"
    ),
    **dict.fromkeys(["tip", "hint", "success", "check"], "tip"),
    **dict.fromkeys(["warning", "caution", "attention", "important", "restriction"], "warning"),
    **dict.fromkeys(["danger", "error"], "danger"),
}
TABS = {"tab", "tabitem", "tab-item", "tabbed"}
COLLAPSIBLES = {"details", "dropdown", "accordion", "expandable", "toggle"}
GROUPS = {"tabs", "tab-set", "code-group", "codegroup", "accordiongroup", "steps", "cardgroup"}
_BOX_KINDS = {*NOTES, *TABS, *COLLAPSIBLES, *GROUPS, "step", "card"}

_MKDOCS = re.compile(r'(!!!|\?\?\?\+?|===\+?) +([\w-]*)[\w ]*+(?:"(.*)")?')
_FENCED = re.compile(r"(:{3,}+|`{3,}+(?=\{)) *+\{?([\w-]++)\}?(.*)")
_COMPONENT = re.compile(r"<([A-Z]\w*+)((?:\s[^<>]*+)?)(?<!/)>(?:(.*)</\1>)?")
_LABEL = re.compile(r"""\b(?:title|label)=(?:"([^"]*)"|'([^']*)')""")
# The kind of a generic admonition, as in `:class: danger` or `type="danger"`.
_KIND_OPTION = re.compile(r"""(?::class:|\btype=["'])([\w -]+)""")
_OPTIONS = re.compile(r"\A(?:[ \t]*:[\w-]+:.*\n)+")


@cache
def get_parser() -> MarkdownIt:
    """The parser also emits "box" tokens, whose `info` is the kind and `content` is nested Markdown."""
    markdown = MarkdownIt("commonmark", {"tasklists": True}).enable(["table", "strikethrough"])
    markdown.use(footnote_plugin, inline=False, move_to_end=False)
    markdown.block.ruler.before("table", "box", _parse_box, {"alt": ["paragraph"]})
    # Markdown inside an HTML block is not parsed, so only comments are blocks; other tags are inline.
    markdown.block.ruler.at("html_block", _parse_comment)
    return markdown


def _get_line(state: StateBlock, line: int) -> str:
    return state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]].rstrip()


def _parse_comment(state: StateBlock, start_line: int, end_line: int, silent: bool) -> bool:
    return _get_line(state, start_line).startswith("<!--") and html_block(state, start_line, end_line, silent)


def _parse_box(state: StateBlock, start_line: int, end_line: int, silent: bool) -> bool:
    opening = _get_line(state, start_line)
    match = _MKDOCS.fullmatch(opening) or _FENCED.fullmatch(opening) or _COMPONENT.fullmatch(opening)
    if not match or state.is_code_block(start_line):
        return False
    if match.re is _MKDOCS:
        kind = {"!": match[2].lower(), "?": "details", "=": "tab"}[opening[0]]
        title = match[3] or match[2].capitalize()
    elif match.re is _FENCED:
        kind, title = match[2].lower(), match[3].strip(" []")
    else:
        kind, title = match[1].lower(), "".join(next(iter(_LABEL.findall(match[2])), ()))
    if kind not in _BOX_KINDS and match.re is not _MKDOCS:
        return False
    if silent:
        return True
    content_end_line, state.line = _find_box_end(state, match, start_line, end_line)
    token = state.push("box", "", 0)
    content = state.getLines(start_line + 1, content_end_line, state.blkIndent, True)
    options = opening + "".join(_OPTIONS.findall(content))
    if NOTES.get(kind) == "note" and (kind_option := _KIND_OPTION.search(options)):
        kind = next((word for word in kind_option[1].split() if word in NOTES), kind)
    token.info, token.meta = kind if kind in _BOX_KINDS else "note", {"title": title}
    token.content = (match.re is _COMPONENT and match[3]) or dedent(_OPTIONS.sub("", content))
    return True


def _find_box_end(state: StateBlock, match: re.Match[str], start_line: int, end_line: int) -> tuple[int, int]:
    """Return the end lines of the content and of the box. An unclosed box ends with its parent."""
    if match.re is _COMPONENT and match[3] is not None:
        return start_line + 1, start_line + 1
    min_indent = state.sCount[start_line] + 1 if match.re is _MKDOCS else state.blkIndent
    closing = f"</{match[1]}>" if match.re is _COMPONENT else match[1]
    depth = 1
    for line in range(start_line + 1, end_line):
        text = _get_line(state, line)
        if text and state.sCount[line] < min_indent:
            return line, line
        if match.re is not _MKDOCS:
            nested_match = match.re.fullmatch(text)
            depth += bool(nested_match and nested_match[1] == match[1] and not text.endswith(closing)) - (
                text == closing
            )
            if not depth:
                return line, line + 1
    return end_line, end_line
