"""Hits and their passages as HTML for a notebook."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from html import escape

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from docmcp_lab.core.display import WRAPPED_PRE_STYLE, disable_mathjax

# The first line of an API entry, such as "- sep : str" or "- bool", must not run into its description.
_TERM_LINE = re.compile(r"^ *- (?:[^:\n]+ : .*|.{1,50}$)", re.MULTILINE)
_BLOCK_STYLE = "margin:.3em 0"
_PASSAGE_STYLE = "margin:.3em 0 1em;padding-left:.7em;border-left:3px solid #bbb;overflow-x:auto"
_CELL_STYLE = "text-align:left;max-width:none"
# Inline styles, because JupyterLab removes <style> from an untrusted notebook.
_STYLES = {
    **dict.fromkeys(("p", "ul", "ol"), _BLOCK_STYLE),
    **dict.fromkeys(("th", "td"), _CELL_STYLE),
    **{f"h{level}": f"{_BLOCK_STYLE};font-size:1em;font-weight:bold" for level in range(1, 7)},
    "table": f"{_BLOCK_STYLE};table-layout:auto",
    "blockquote": f"{_BLOCK_STYLE};padding:0 .7em",
    "pre": f"{WRAPPED_PRE_STYLE};{_BLOCK_STYLE};padding:.4em .6em;background:rgba(128,128,128,0.1)",
}


def render_hit_list(notes: Iterable[str], html_items: Iterable[str]) -> str:
    paragraphs = "".join(f"<p><i>{escape(note)}</i></p>" for note in notes)
    items = "".join(f"<li>{item}</li>" for item in html_items)
    return disable_mathjax(f"{paragraphs}<ol>{items}</ol>")


def render_hit(title: str, link: str, page_id: str, score: float, sections: Iterable[tuple[str, str]]) -> str:
    """`sections` are pairs of a heading path and its Markdown."""
    title = escape(title)
    if link.startswith(("http://", "https://")):
        title = f'<a href="{escape(link)}">{title}</a>'
    body = "".join(
        f'<div style="{_PASSAGE_STYLE}"><small><b>{escape(path)}</b></small>{render_passage(text)}</div>'
        for path, text in sections
    )
    details = f"<small><code>{escape(page_id)}</code> · score {score:.3g}</small>"
    return disable_mathjax(f"<b>{title}</b><br>{details}{body}")


def render_passage(markdown: str, render_text: Callable[[str], str] = escape) -> str:
    """Raw HTML stays text, and links and images become their text, so the result loads and runs nothing.

    `render_text` converts each run of text or code to HTML, and must escape it.
    """

    def render_node(node: SyntaxTreeNode) -> str:
        if node.type in ("fence", "code_block"):
            return f'<pre style="{_STYLES["pre"]}">{render_text(node.content.rstrip())}</pre>'
        if node.type == "code_inline":
            return f"<code>{render_text(node.content)}</code>"
        if node.type == "softbreak":
            return "\n"
        if node.type in ("hardbreak", "hr"):
            return f"<{node.tag}>"
        if node.type == "text":
            return render_text(node.content)
        content = "".join(map(render_node, node.children))
        if node.type in ("root", "inline", "link", "image") or node.hidden:
            return content
        style = f' style="{_STYLES[node.tag]}"' if node.tag in _STYLES else ""
        start = f' start="{node.attrs["start"]}"' if "start" in node.attrs else ""
        return f"<{node.tag}{style}{start}>{content}</{node.tag}>"

    with_hard_breaks = _TERM_LINE.sub(r"\g<0>  ", markdown)
    return render_node(SyntaxTreeNode(_get_parser().parse(with_hard_breaks)))


@cache
def _get_parser() -> MarkdownIt:
    return MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
