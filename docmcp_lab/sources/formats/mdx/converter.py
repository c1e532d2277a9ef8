"""Removes MDX's imports, exports, comments and tags, and keeps the content of its components."""

import re
from collections.abc import Iterator

from docmcp_lab.core.text.markdown import FRONT_MATTER
from docmcp_lab.sources.formats.fences import find_fence_spans, normalize_newlines
from docmcp_lab.sources.formats.includes import ReadInclude, limit_includes
from docmcp_lab.sources.formats.mdx.components import (
    ATTRIBUTES,
    STRING_LITERAL,
    parse_attributes,
    parse_string_literal,
    render_component,
)
from docmcp_lab.sources.formats.mdx.expansion import expand_components

_LAYOUT_TAGS = "div|span|section|figure|figcaption|details|summary|center|iframe|video|source|img|p"
# A wrapped line of prose may also begin with "export", as in "export default settings to a file".
_EXPORTED = (
    r"(?:const|let|var)\s++(?:[\w$]++\s*+[=:]|[{\[])|(?:default\s++)?(?:async\s++)?function\b[\w$* ]*+\("
    r"|default\s++(?:[({<\[]|[\w$]++(?:[;(]|\.\w|$))|\{"
)
_SYNTAX = re.compile(
    r"(?P<code>``[^`\n](?:[^`\n]|`(?!`))*+``|`[^`\n]++`)"
    r"|^import\s+(?:[\w*, ]{0,200}(?:\{[^{}]*+\})?\s*from\s+)?[\"'][^\"'\n]++[\"'];?[ \t]*$"
    rf"|^export\s++(?:{_EXPORTED})[^\n]*+(?:\n++(?:[ \t]|[\])}}])[^\n]*+)*+"
    r"|(?P<anchor>(?<=\S )\{/\* ?#[\w-]++ ?\*/\}$)"
    r"|\{/\*(?:[^*{]|\*(?!/\})|\{(?!/\*))*+\*/\}"
    rf"|\{{(?:(?P<string>{STRING_LITERAL})|(?P<variable>\w++))\}}"
    rf"|<(?P<closing>/)?(?P<tag>[A-Z][\w.]*+|{_LAYOUT_TAGS})"
    rf"{ATTRIBUTES}(?P<empty>/)?>",
    re.MULTILINE,
)
_CONSTANT = re.compile(rf"^export const (\w++) = (?=.{{2,200}}$)({STRING_LITERAL});?$", re.MULTILINE)
# Placeholders for a fenced block, and for the start and end of a component's indented content.
_CODE, _OPEN, _CLOSE = "\0", "\1", "\2"


def convert_mdx(mdx: str, *, include: ReadInclude | None = None) -> str:
    """`include` returns the text of an imported partial or code file."""
    text = normalize_newlines(mdx)
    front_matter = FRONT_MATTER.match(text)
    head, text = (text[: front_matter.end()], text[front_matter.end() :]) if front_matter else ("", text)
    text = re.sub("[\0-\2]", "", expand_components(text, limit_includes(include)))
    prose, code, position = [], [], 0
    for start, end in find_fence_spans(text):
        block = text[start:end]
        indent = len(block) - len(block.lstrip(" \t"))
        prose.append(text[position : start + indent] + _CODE)
        code.append((indent, block.lstrip(" \t")))
        position = end
    body = "".join([*prose, text[position:]])
    body = _dedent_components(_SYNTAX.sub(_SyntaxReplacer(body).replace, body))
    blocks = iter(code)

    def restore_code(match: re.Match[str]) -> str:
        indent, block = next(blocks)
        return match[1] + re.sub(rf"\n[ \t]{{0,{indent}}}", f"\n{match[1]}", block)

    body = re.sub(rf"(?<![ \t])([ \t]*+){_CODE}", restore_code, re.sub(r"\n{3,}", "\n\n", body).strip("\n"))
    return f"{head}\n{body}\n".lstrip("\n")


class _SyntaxReplacer:
    def __init__(self, body: str) -> None:
        self._closed_tags = set(re.findall(r"</([\w.]+)>", body))
        self._constants = {name: parse_string_literal(value) for name, value in _CONSTANT.findall(body)}
        # The labels in `<Tabs items={[...]}>` that no tab has taken yet.
        self._tab_labels: Iterator[str] = iter(())

    def replace(self, match: re.Match[str]) -> str:
        tag = match["tag"]
        # An opening tag that nothing closes is prose, as in List<String> or <YOUR_KEY>.
        is_prose = (
            tag and not match["empty"] and tag not in self._closed_tags and tag not in ("img", "source")
        )
        if is_prose or match["code"] or match["anchor"] or _CODE in match[0]:
            return match[0]
        if match["variable"]:
            return self._constants.get(match["variable"], match[0])
        if not tag:
            return parse_string_literal(match["string"]) if match["string"] else ""
        if match["closing"]:
            # Adjacent components, such as table cells, contain separate words.
            next_text = match.string[match.end() : match.end() + 2]
            touches_component = tag != "span" and re.match(r"<\w", next_text)
            return _CLOSE + " " * bool(touches_component or (tag == "summary" and next_text[:1].strip()))
        attributes = parse_attributes(match["attributes"])
        if tag == "Tabs":
            self._tab_labels = map(
                parse_string_literal, re.findall(STRING_LITERAL, attributes.get("items", ""))
            )
        elif tag in ("Tab", "Tabs.Tab") and not attributes:
            attributes["label"] = next(self._tab_labels, "")
        has_children = not match["empty"] and tag in self._closed_tags
        return render_component(tag, attributes) + _OPEN * has_children


def _dedent_components(text: str) -> str:
    """Dedent each component's content to the column of its tag, so that it is not parsed as code."""
    lines = []
    # For each open component: its tag's column in the result and, from its first line on, its shift.
    components: list[tuple[int, int | None]] = [(0, 0)]
    for line in text.split("\n"):
        content = line.lstrip(" \t")
        indent = len(line) - len(content)
        column, shift = components[-1]
        if content and shift is None:
            components[-1] = column, shift = column, max(indent - column, 0)
        indent = max(indent - (shift or 0), 0)
        for marker in re.findall(f"[{_OPEN}{_CLOSE}]", content):
            if marker == _OPEN:
                components.append((indent, None))
            elif len(components) > 1:
                components.pop()
        visible_text = content.replace(_OPEN, "").replace(_CLOSE, "")
        if content.rstrip().endswith(_OPEN) and visible_text.strip():
            visible_text = visible_text.rstrip() + "\n"
        lines.append(line[:indent] + visible_text if visible_text.strip() else "")
    return "\n".join(lines)
