"""An HTML document, the limits on its size and nesting, and what its head declares."""

import re
from collections import Counter
from dataclasses import dataclass, field
from urllib.parse import urljoin

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser

from docmcp_lab.core.errors import SourceError
from docmcp_lab.sources.limits import MAX_ELEMENTS, check_elements

MAX_CHARACTERS = 20_000_000
MAX_DEPTH = 500
TOO_DEEP = f"its elements nest more than {MAX_DEPTH} deep"

# Parsing time is quadratic in the depth. Below this many tags it is short at any depth.
_UNCHECKED_TAG_COUNT = 10_000
_SCAN_CHARACTERS = 30_000
_TAG = re.compile(r"<!--.*?(?:-->|\Z)|<(/?[a-z][^\s/<>]*)[^>]*", re.DOTALL | re.IGNORECASE)
_OPTIONAL_END_TAG = re.compile(
    "a|area|base|[bhtw]b?r|col|colgroup|d[dt]|embed|img|input|li|link|meta|option|p|param|source|t[dh]|tbody"
    "|tfoot|thead|track|circle|ellipse|image|line|mspace|path|polygon|polyline|rect|stop|use",
)
_FORMATTING_TAGS = "b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u"
_FORMATTING_START = re.compile(rf"<(?:{_FORMATTING_TAGS})\s[^<>]*+", re.IGNORECASE)
_FORMATTING_END = re.compile(rf"</(?:{_FORMATTING_TAGS})>", re.IGNORECASE)
_REFRESH = re.compile(r"\s*\d\s*[;,]\s*url\s*=\s*['\"]?([^'\"]+)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class HtmlDocument:
    """`path` becomes the page's path. With a `url`, links become absolute."""

    path: str
    html: str = field(repr=False)
    url: str = ""


def parse_html(html: str) -> LexborHTMLParser:
    """The tree that a browser would build, or a `SourceError` that names the exceeded limit."""
    if len(html) > MAX_CHARACTERS:
        raise SourceError(f"it holds more than {MAX_CHARACTERS:,} characters of HTML")
    check_elements(tag_count := html.count("<"), "tags")
    if tag_count > _UNCHECKED_TAG_COUNT and _estimate_max_open_tags(html) > _UNCHECKED_TAG_COUNT // 2:
        raise SourceError(TOO_DEEP)
    # The parser reopens each unclosed formatting element in every later block, up to three of a kind.
    start_tags = _FORMATTING_START.findall(html) if tag_count**2 > MAX_ELEMENTS else []
    if 3 * len(set(start_tags)) * tag_count > MAX_ELEMENTS:
        unclosed_count = len(start_tags) - len(_FORMATTING_END.findall(html))
        check_elements(unclosed_count * tag_count, "elements, since formatting tags are unclosed")
    return LexborHTMLParser(html, options=LexborDocumentOptions.WO_EVENTS)


def _estimate_max_open_tags(html: str) -> int:
    open_counts: Counter[str] = Counter()
    max_open = 0
    for start in range(0, len(html), _SCAN_CHARACTERS):
        for tag, count in Counter(_TAG.findall(html, start, start + _SCAN_CHARACTERS)).items():
            name = tag.lstrip("/").lower()
            if name and not _OPTIONAL_END_TAG.fullmatch(name):
                open_counts[name] += -count if tag[0] == "/" else count
        open_counts = +open_counts
        if (max_open := max(max_open, open_counts.total())) > _UNCHECKED_TAG_COUNT:
            break
    return max_open


def get_meta_content(tree: LexborHTMLParser, *names: str) -> str:
    """The content of the first of these meta tags that the document has."""
    for name in names:
        selector = ", ".join(f'meta[{key}="{name}" i]' for key in ("name", "property", "http-equiv"))
        if tree.head and (tag := tree.head.css_first(selector)):
            return " ".join(tag.attrs.sget("content").split())
    return ""


def get_base_url(tree: LexborHTMLParser, url: str) -> str:
    """The URL that relative links are resolved against."""
    base = tree.head.css_first("base[href]") if tree.head and url else None
    try:
        return urljoin(url, base.attrs.sget("href").strip()) if base else url
    except ValueError:
        return url


def get_refresh_target(tree: LexborHTMLParser) -> str:
    """The target URL of a meta refresh redirect, if there is one."""
    match = _REFRESH.match(get_meta_content(tree, "refresh"))
    return match[1].strip() if match else ""
