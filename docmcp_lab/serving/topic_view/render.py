"""Markdown as sanitised HTML."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from html import escape, unescape
from typing import Any

import nh3
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from docmcp_lab.core.text.markdown import EXPLICIT_ANCHOR, FRONT_MATTER, slugify
from docmcp_lab.serving.topic_view.boxes import COLLAPSIBLES, NOTES, TABS, get_parser
from docmcp_lab.serving.topic_view.code import render_code_block
from docmcp_lab.serving.topic_view.tabs import Block, render_blocks

MAX_BOX_DEPTH = 8

_TAGS = set(
    re.findall(
        r"\w+",
        "a b blockquote br caption code dd del details div dl dt em h1 h2 h3 h4 h5 h6 hr i kbd li mark ol p "
        "pre s span strong sub summary sup table tbody td tfoot th thead tr u ul",
    )
)
_CLEANER = nh3.Cleaner(
    tags=_TAGS,
    attributes={
        "*": {"class", "data-anchor"},
        "a": {"href", "data-page", "data-to"},
        "div": {"data-tab"},
        "details": {"open"},
        "ol": {"start"},
        **{cell: {"colspan", "rowspan"} for cell in ("td", "th")},
    },
    url_schemes={"http", "https"},
)
_TAG = re.compile(r"</?(\w+)(?=[\s/>])")
_ATTRIBUTE = re.compile(r"""\s([\w-]++)(?:\s*+=\s*+(?:"([^"]*)"|'([^']*)'|([^\s>]*)))?""")
_MYST_TARGET = re.compile(r"\(([\w.:-]+)\)=")
_NOTE = re.compile(rf"(?:\*\*|\[!)({'|'.join(NOTES)})(?:\*\*|:[^*\n]*\*\*|\])", re.IGNORECASE)
_BOLD_LINE = re.compile(r"\*\*([^*\n]+)\*\*")


def render_markdown(markdown: str, resolve_link: Callable[[str], Mapping[str, str]]) -> str:
    """`resolve_link(href)` returns a link's attributes. Tags outside `_TAGS` are escaped."""
    front_matter = FRONT_MATTER.match(markdown)
    return _CLEANER.clean(
        _Renderer(resolve_link).render_text(markdown[front_matter.end() if front_matter else 0 :], 0)
    )


class _Renderer:
    def __init__(self, resolve_link: Callable[[str], Mapping[str, str]]) -> None:
        self._resolve_link = resolve_link
        self._references: dict[str, Any] = {}
        self._anchors: Counter[str] = Counter()
        self._footnote_numbers: dict[str, int] = {}

    def render_text(self, text: str, depth: int) -> str:
        if depth > MAX_BOX_DEPTH:
            return render_code_block(text, "")[1]
        tokens = get_parser().parse(text, self._references)
        for token in tokens:
            if token.type == "inline":
                token.meta["html"], token.children = self._render_inline(token.children or []), None
        return self._render_children(SyntaxTreeNode(tokens), depth)

    def _render_children(self, node: SyntaxTreeNode, depth: int) -> str:
        blocks: list[Block] = []
        for child in node.children:
            block = self._render_block(child, depth)
            previous = blocks[-1] if blocks and node.type != "blockquote" else None
            # A bold label such as "Note" turns the next block into a callout.
            if (
                previous
                and previous.kind == "label"
                and block.kind == "text"
                and _get_note_kind(previous.label)
            ):
                block = Block(
                    "text", _render_callout(_get_note_kind(previous.label), blocks.pop().html + block.html)
                )
            blocks.append(block)
        return render_blocks(blocks)

    def _render_block(self, node: SyntaxTreeNode, depth: int) -> Block:
        if node.type == "inline":
            return Block("text", node.meta["html"])
        if node.type in ("fence", "code_block"):
            label, html = render_code_block(node.content, node.info)
            return Block("code", html, label)
        if node.type == "html_block":
            return Block("text", escape(node.content.partition("-->")[2]))
        if node.type == "box":
            return self._render_box(node, depth)
        inner_html = self._render_children(node, depth)
        if node.type == "footnote_reference":
            start_tag = _format_start_tag(
                "div", {"class": "footnote", "data-anchor": f"^{node.meta['label']}"}
            )
            number = self._get_footnote_number(node.meta["label"])
            return Block("text", f"{start_tag}<sup>{number}</sup><div>{inner_html}</div></div>")
        if node.type == "list_item" and "checked" in node.meta:
            return Block("text", f'<li class="task{" done" * node.meta["checked"]}">{inner_html}</li>')
        if node.type == "heading":
            return Block("heading", self._render_heading(node, inner_html))
        if node.type == "blockquote" and node.children and node.children[0].type == "paragraph":
            first_paragraph = node.children[0].children[0].content
            if note := _NOTE.match(first_paragraph):
                inner_html = re.sub(
                    r"\A<p>\[!\w+\]", f"<p><strong>{note[1].capitalize()}</strong>", inner_html
                )
            if note or _BOLD_LINE.fullmatch(first_paragraph):
                return Block("text", _render_callout(note[1] if note else "note", inner_html))
        if node.type == "paragraph":
            text = node.children[0].content
            if myst_target := _MYST_TARGET.fullmatch(text):
                return Block("text", _format_start_tag("span", {"data-anchor": myst_target[1]}) + "</span>")
            if _BOLD_LINE.fullmatch(text):
                return Block("label", f"<p>{inner_html}</p>", _strip_tags(inner_html))
            is_in_quote = node.parent is not None and node.parent.type == "blockquote"
            if (note := _NOTE.match(text)) and not is_in_quote:
                return Block("text", _render_callout(note[1], f"<p>{inner_html}</p>"))
        start = f' start="{node.attrs["start"]}"' if "start" in node.attrs else ""
        return Block("text", inner_html if node.hidden else f"<{node.tag}{start}>{inner_html}</{node.tag}>")

    def _render_box(self, node: SyntaxTreeNode, depth: int) -> Block:
        kind, title, inner_html = node.info, node.meta["title"], self.render_text(node.content, depth + 1)
        if kind in TABS:
            return Block("tab", inner_html, title or "Tab")
        if kind in NOTES or kind in COLLAPSIBLES:
            title = title or kind.capitalize()
        title = self._render_inline(get_parser().parseInline(title)[0].children or [])
        if kind in COLLAPSIBLES:
            return Block("text", f"<details><summary>{title}</summary>{inner_html}</details>")
        inner_html = f"<p><strong>{title}</strong></p>{inner_html}" if title else inner_html
        return Block("text", _render_callout(kind, inner_html) if kind in NOTES else inner_html)

    def _render_heading(self, node: SyntaxTreeNode, inner_html: str) -> str:
        if explicit := EXPLICIT_ANCHOR.search(inner_html):
            anchor, inner_html = unescape(explicit[1]), inner_html[: explicit.start()]
        else:
            anchor = slugify(_strip_tags(inner_html))
            self._anchors[anchor] += 1
            anchor += f"-{self._anchors[anchor] - 1}" if self._anchors[anchor] > 1 else ""
        return f'<{node.tag} data-anchor="{escape(anchor)}">{inner_html}</{node.tag}>'

    def _render_inline(self, tokens: list[Token]) -> str:
        return "".join(map(self._render_token, tokens))

    def _render_token(self, token: Token) -> str:
        if token.type == "link_open":
            return _format_start_tag("a", self._resolve_link(str(token.attrs["href"])))
        if token.type == "footnote_ref":
            start_tag = _format_start_tag("a", {"href": "#", "data-to": f"^{token.meta['label']}"})
            return f"<sup>{start_tag}{self._get_footnote_number(token.meta['label'])}</a></sup>"
        if token.type == "image":
            return self._render_image(token.content, str(token.attrs["src"]))
        if token.type == "html_inline":
            return self._render_tag(token.content)
        if token.type == "code_inline":
            return f"<code>{escape(token.content)}</code>"
        if token.tag and token.type != "softbreak":
            return f"<{'/' if token.nesting < 0 else ''}{token.tag}>"
        return "\n" if token.type == "softbreak" else escape(token.content)

    def _get_footnote_number(self, label: str) -> int:
        return self._footnote_numbers.setdefault(label, len(self._footnote_numbers) + 1)

    def _render_image(self, description: str, source: str) -> str:
        """The view makes no requests, so an image is rendered as a link."""
        link = {"class": "image", **self._resolve_link(source)}
        return f"{_format_start_tag('a', link)}{escape(description or 'image')}</a>"

    def _render_tag(self, source: str) -> str:
        """Rebuild an inline HTML tag with only the allowed attributes."""
        name = match[1] if (match := _TAG.match(source)) else ""
        attributes = {key: unescape("".join(value)) for key, *value in _ATTRIBUTE.findall(source)}
        if name == "img":
            return self._render_image(attributes.get("alt", ""), attributes.get("src", ""))
        if name not in _TAGS:
            return "" if source.startswith("<!--") else escape(source)
        if source.startswith("</"):
            return f"</{name}>"
        allowed = {
            key: attributes[key] for key in ("open", "start", "colspan", "rowspan") if key in attributes
        }
        if anchor := attributes.get("id") or attributes.get("name"):
            allowed["data-anchor"] = anchor
        return _format_start_tag(
            name, {**allowed, **(self._resolve_link(attributes["href"]) if "href" in attributes else {})}
        )


def _strip_tags(html: str) -> str:
    return unescape(re.sub("<[^<>]*>", "", html)).strip()


def _get_note_kind(label: str) -> str:
    return kind if (kind := label.lower().partition(":")[0]) in NOTES else ""


def _format_start_tag(tag: str, attributes: Mapping[str, str]) -> str:
    return f"<{tag}" + "".join(f' {name}="{escape(value)}"' for name, value in attributes.items()) + ">"


def _render_callout(kind: str, inner_html: str) -> str:
    return f'<div class="callout {NOTES[kind.lower()]}">{inner_html}</div>'
