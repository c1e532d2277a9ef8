"""The parts of a page that the crawler uses: its links, and whether it needs JavaScript."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from selectolax.lexbor import LexborHTMLParser

from docmcp_lab.core.text.markdown import LINK
from docmcp_lab.sources.formats.fences import mask_code_blocks
from docmcp_lab.sources.html.document import get_base_url, get_refresh_target, parse_html
from docmcp_lab.sources.html.nodes import get_text
from docmcp_lab.sources.web.urls import get_parent_url, resolve_url

_INLINE_CODE = re.compile(r"`[^`\n]++`")
_ROUTE = re.compile(r"#!?/.")


@dataclass(frozen=True, kw_only=True)
class Outline:
    """Every URL is absolute. `links` maps each to its text, in the page's order."""

    links: dict[str, str] = field(default_factory=dict)
    translations: list[str] = field(default_factory=list)
    refresh_target: str = ""
    canonical: str = ""
    markdown_url: str = ""
    parent: str = ""
    needs_javascript: bool = False
    has_password_field: bool = False


def parse_html_outline(html: str, url: str) -> Outline:
    tree = parse_html(html)
    base = get_base_url(tree, url)

    def resolve_targets(selector: str) -> list[str]:
        return [
            target for node in tree.css(selector) if (target := resolve_url(base, node.attrs.sget("href")))
        ]

    def resolve_first_target(selector: str) -> str:
        return next(iter(resolve_targets(selector)), "")

    links: dict[str, str] = {}
    routes = set()
    for node in tree.css("a[href], area[href], link[rel=next], frame[src], iframe[src]"):
        href = node.attrs.get("href") or node.attrs.sget("src")
        if _ROUTE.search(href) and resolve_url(base, href) == url:
            routes.add(href)
        elif href[:1] != "#" and (target := resolve_url(base, href)) and not links.get(target):
            links[target] = get_text(node)[:200]
    refresh_target = get_refresh_target(tree)
    return Outline(
        links=links,
        translations=resolve_targets("link[rel=alternate][hreflang]"),
        refresh_target=refresh_target and resolve_url(base, refresh_target),
        canonical=resolve_first_target("link[rel=canonical]"),
        markdown_url=resolve_first_target('link[rel=alternate][type="text/markdown"]'),
        parent=resolve_first_target("link[rel=up], a[rel=up], a[accesskey=u i]"),
        has_password_field=tree.css_first("input[type=password]") is not None,
        needs_javascript=len(routes) > max(1, sum(link.startswith(get_parent_url(url)) for link in links))
        or (len(html) < 500_000 and _is_shell(tree)),
    )


def parse_markdown_outline(markdown: str, url: str) -> Outline:
    targets = ((resolve_url(url, get_link_target(link)), link[1]) for link in find_markdown_links(markdown))
    return Outline(links={target: text[:200] for target, text in targets if target})


def find_markdown_links(markdown: str) -> Iterator[re.Match[str]]:
    """The links outside code, at their positions in `markdown`. Code in a link's text is blanked."""
    return LINK.finditer(_INLINE_CODE.sub(lambda code: " " * len(code[0]), mask_code_blocks(markdown)))


def get_link_target(link: re.Match[str]) -> str:
    """A Markdown link's address, without its title."""
    return link[2].strip().partition(" ")[0].strip("<>")


def _is_shell(tree: LexborHTMLParser) -> bool:
    """Whether the page has a script and almost no visible text."""
    if tree.body is None or not tree.css_first("script") or tree.css_first("pre, h1 ~ p, h2 ~ p"):
        return False
    tree.strip_tags(["script", "style", "noscript", "template", "header", "nav", "footer"])
    return not tree.css_first("a[href]") and len(get_text(tree.body)) < 50
