"""Code blocks, exactly as displayed. They bypass the converter, which would normalize their whitespace."""

import re
import secrets
from functools import lru_cache

from selectolax.lexbor import LexborNode

from docmcp_lab.core.text.markdown import format_code_block
from docmcp_lab.sources.html.inline import delimit_script
from docmcp_lab.sources.html.nodes import (
    create_element,
    detach_node,
    get_children,
    get_previous_sibling,
    get_text,
    iterate_ancestors,
    iterate_following,
    remove_matches,
)

# Random, so that it cannot collide with a page's text.
_MARKER = f"code{secrets.token_hex(6)}x"
_GUTTER = re.compile(r"line-?n(?:o|um)|gutter|select-none|\blnt?\b", re.IGNORECASE)
_START_TAG = re.compile(r"<[a-z][^>]*")
_SPECIAL_MARKUP = re.compile(r"<(?:br|div|p|tr|li|button)\b|line|boring|copy|sr-only|viewcode|hidden|block")
_NOT_DISPLAYED = "button, .boring, .copy, .copybtn, .copy-button, .sr-only, .viewcode-back, [hidden]"
_LINES = (
    'div, p, tr, li, .line, .token-line, .code-line, [class$="-line"], [data-line],'
    ' [style*="display:block"], [style*="display: block"]'
)
_LANGUAGE = re.compile(
    r"(?:^|\s)(?:(?:language|lang|highlight(?:-source)?|src)-|brush: ?|sourceCode )([\w+#-]+)"
)
_NO_LANGUAGE = frozenset({"default", "none", "text", "plain", "plaintext", "txt", "rouge", "undefined"})


class CodeBlocks:
    """Replaces each code block with a placeholder, and restores it in the converted Markdown."""

    def __init__(self) -> None:
        self._fences: list[str] = []

    def extract(self, root: LexborNode) -> None:
        for pre in root.css("pre"):
            language = _detect_language(pre)
            code = "" if _is_gutter(pre) else _get_displayed_text(pre)
            _remove_adjacent_gutter(pre)
            _remove_language_badge(pre, language)
            if code.strip():
                marker = create_element(pre, "p", f"{_MARKER}{len(self._fences)}x")
                marker.attrs["data-code-block"] = ""
                pre.replace_with(marker, move=True)
                self._fences.append(format_code_block(code, "" if language in _NO_LANGUAGE else language))
            else:
                detach_node(pre)

    def restore(self, markdown: str) -> str:
        if not self._fences:
            return markdown
        lines: list[str] = []
        interrupted_quote = False
        for line in markdown.split("\n"):
            if _MARKER not in line:
                lines.append("" if interrupted_quote and not line.strip("> ") else line)
                interrupted_quote = False
                continue
            prefix, *rest = re.split(rf"{_MARKER}(\d+)x", line)
            for index, suffix in zip(rest[::2], rest[1::2], strict=True):
                interrupted_quote = ">" in prefix
                _append_fence(lines, prefix, self._fences[int(index)])
                lines += ["", suffix.strip()] if suffix.strip(" *") else []
                prefix = ""
        return "\n".join(lines)


def _append_fence(lines: list[str], prefix: str, fence: str) -> None:
    if re.fullmatch(r" *(?:(?:-|\d+\.) +)*", prefix):
        first, *rest = fence.split("\n")
        lines += [prefix + first, *(" " * len(prefix) + line if line else "" for line in rest)]
        return
    # Inside a quote every line of code would start with "> ", so the fence interrupts the quote.
    if prefix.strip("> *"):
        lines.append(prefix.rstrip())
    elif lines and not lines[-1].strip("> "):
        lines.pop()
    lines += ["", fence]


def _is_numeric(node: LexborNode) -> bool:
    return "".join(node.text().split()).isdecimal()


def _is_gutter(pre: LexborNode) -> bool:
    """Whether `pre` holds only the line numbers of an adjacent code block."""
    if not pre.text()[:20].lstrip()[:1].isdecimal() or not _is_numeric(pre):
        return False
    cells = [
        node for node in iterate_ancestors(pre, 3) if node.tag == "td" and next(iterate_following(node), None)
    ]
    spans = [span for cell in cells for span in cell.css("span")]
    return (_has_gutter_class(pre) and not pre.css_first("code")) or any(
        map(_has_gutter_class, cells + spans)
    )


def _has_gutter_class(node: LexborNode) -> bool:
    return _GUTTER.search(node.attrs.sget("class")) is not None


def _remove_adjacent_gutter(pre: LexborNode) -> None:
    """Remove line numbers from a sibling of `pre`, or from the table cell before its own."""
    cell = next((node for node in iterate_ancestors(pre, 3) if node.tag == "td"), None)
    for node in (
        get_previous_sibling(pre),
        next(iterate_following(pre), None),
        cell and get_previous_sibling(cell),
    ):
        if node and node.tag != "pre" and _has_gutter_class(node) and _is_numeric(node):
            detach_node(node)


def _get_displayed_text(pre: LexborNode) -> str:
    # Highlighted code has thousands of elements but few distinct start tags, so test those first.
    start_tags = " ".join(set(_START_TAG.findall(pre.inner_html or "")))
    if _GUTTER.search(start_tags) or "data-nosnippet" in start_tags:
        for node in pre.css("[class], [data-nosnippet]"):
            is_numbering = _has_gutter_class(node) or "data-nosnippet" in node.attrs
            if is_numbering and node.mem_id != pre.mem_id and node.tag != "code" and _is_numeric(node):
                detach_node(node)
    if _SPECIAL_MARKUP.search(start_tags):
        remove_matches(pre, _NOT_DISPLAYED)
        for line_break in pre.css("br"):
            line_break.replace_with("\n")
        # Innermost first, so that a line inside a line ends only once.
        for line in reversed(pre.css(_LINES)):
            if line.mem_id != pre.mem_id and not _has_line_break(line):
                line.insert_child("\n")
    if "<su" in start_tags:
        for script in pre.css("sup, sub"):
            if script.prev and script.prev.text()[-1:].isdecimal():
                delimit_script(script, script.tag or "sup")
    if ("<code" in start_tags or "<samp" in start_tags) and _has_code_element_per_line(pre):
        for line in get_children(pre):
            line.insert_child("\n")
    return pre.text().replace("\xa0", " ").lstrip("\n").rstrip()


def _has_code_element_per_line(pre: LexborNode) -> bool:
    """Adjacent elements of different classes, such as a prompt and a command, are parts of one line."""
    children = list(pre.iter(include_text=True, skip_empty=True))
    if len(children) < 2 or any(child.tag not in ("code", "samp") for child in children):
        return False
    has_separator = any(child.next and child.next.is_text_node for child in children[:-1])
    has_one_class = len({child.attrs.get("class") for child in children}) == 1
    return has_one_class and not has_separator and "\n" not in pre.text().strip()


def _has_line_break(line: LexborNode) -> bool:
    next_node = next((node.next for node in (line, *iterate_ancestors(line, 3)) if node.next), None)
    next_text = next_node.text() if next_node and next_node.is_text_node else ""
    return next_text.startswith("\n") or line.text().endswith("\n")


def _detect_language(pre: LexborNode) -> str:
    code_element = pre.css_first("code")
    for node in (*([code_element] if code_element else []), pre, *iterate_ancestors(pre, 6)):
        attributes = node.attributes
        if node.tag in ("body", "main", "article", "section", "li"):
            break
        declared = (
            attributes.get("data-language") or attributes.get("data-lang") or attributes.get("language")
        )
        if language := _parse_language(f"lang-{declared}" if declared else attributes.get("class") or ""):
            return language
    return ""


@lru_cache(maxsize=1024)
def _parse_language(classes: str) -> str:
    match = _LANGUAGE.search(classes) or re.match(
        r"(rust) |(?:code|highlight) (?!literal|notr)([a-z+#]+)\b", classes
    )
    return (match[1] or match[2]).lower() if match else ""


def _remove_language_badge(pre: LexborNode, language: str) -> None:
    badge = get_previous_sibling(pre) if language else None
    if badge and badge.tag in ("span", "div") and get_text(badge).lower() == language:
        detach_node(badge)
