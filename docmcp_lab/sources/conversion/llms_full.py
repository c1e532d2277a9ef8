"""Splits llms-full.txt, a whole site in one file, into pages. Each generator has its own page marker."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import unquote, urljoin, urlsplit

from docmcp_lab.core.records import Page, Problem, SetMetadata
from docmcp_lab.core.text.markdown import LINK, slugify
from docmcp_lab.sources.formats.fences import mask_code_blocks, normalize_newlines
from docmcp_lab.sources.formats.front_matter import (
    build_markdown_page,
    find_first_heading,
    get_text_field,
    split_front_matter,
)
from docmcp_lab.sources.formats.mdx import convert_mdx
from docmcp_lab.sources.source import SourceContent

_YAML = r"(?:(?!---$)[^\n]*+\n){0,40}?"
_HEADING = r"^# (?P<title>[^\n]++)\n"
# Markers that occur only in multi-page files. Each matches from the start of a page to its body.
_PAGE_MARKERS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"^<page>\n++(?P<front>---\n{_YAML}---$)",
        rf"{_HEADING}\n?(?:Source|URL): (?P<url>(?:https?:/)?/\S*+)[ \t]*$",
        rf"^(?P<front>---\n(?=\w+:){_YAML}(?:url|source_url):[^\n]*+\n{_YAML}---$)",
        r"^---\n++# \[(?P<title>[^\n]{1,300}?)\]\((?P<url>\S+)\)$",
    )
]
_H1 = re.compile(_HEADING, re.MULTILINE)
_H2_AFTER_RULE = re.compile(r"(?:^---|llmstxt\.org standard\.)\n++## (?P<title>[^\n]++)\n", re.MULTILINE)
_DIVIDER = re.compile(r"Start of (.+) documentation")
_WEB_PAGE = re.compile(r"\s*+(?:<!doctype html|<html)", re.IGNORECASE)
_JSX = re.compile(r"^(?:import .*[\"'{];?$|[ \t]*+</?[A-Z]\w*[\s>])", re.MULTILINE)


def split_llms_full(text: str, *, base_url: str = "", titles: Sequence[str] = ()) -> SourceContent:
    """`base_url` resolves relative page URLs. `titles`, from llms.txt, identify the page boundaries if
    the markers are ambiguous. HTML input gives no pages and one problem.
    """
    if is_web_page(text):
        return SourceContent(problems=[Problem("skipped", "", "it is a web page, not the text of a site")])
    text = _normalize_text(text)
    prose = mask_code_blocks(text)
    markers = _find_explicit_markers(prose) or _find_heading_markers(prose, titles)
    if not markers:
        return SourceContent(pages=[build_markdown_page("index", text)] if text.strip() else [])
    preamble = text[: markers[0].start()]
    end_offsets = [*(marker.start() for marker in markers[1:]), len(text)]
    pages = list(_build_pages(text, list(zip(markers, end_offsets, strict=True)), base_url))
    if len(preamble) > 2000:  # Too long for a title and summary, so it is a page without a marker.
        pages.insert(0, build_markdown_page("index", preamble))
    summary = re.search(r"^> (.+)|<SYSTEM>(.+)</SYSTEM>", preamble[:2000], re.MULTILINE)
    metadata = SetMetadata(
        title=find_first_heading(preamble), description=(summary[1] or summary[2]) if summary else ""
    )
    return SourceContent(pages=pages, metadata=metadata)


def is_web_page(text: str) -> bool:
    return bool(_WEB_PAGE.match(text))


def is_llms_full(text: str) -> bool:
    """Whether `text` has the header or the page markers of an llms-full.txt."""
    head = _normalize_text(text[:3000]).lstrip()
    if head.startswith("<SYSTEM>") or "single document following the llmstxt.org standard.\n" in head:
        return True
    return (
        any(marker.search(head) for marker in _PAGE_MARKERS)
        and len(_find_explicit_markers(mask_code_blocks(_normalize_text(text)))) > 2
    )


def parse_link_titles(llms_txt: str) -> list[str]:
    """The page titles in an llms.txt."""
    return [link[1] for link in LINK.finditer(llms_txt)]


def _normalize_text(text: str) -> str:
    return normalize_newlines(text.removeprefix("\ufeff"))


def _find_explicit_markers(prose: str) -> list[re.Match[str]]:
    markers = max((list(marker.finditer(prose)) for marker in _PAGE_MARKERS), key=len)
    # A single marker in a file with many H1 headings is a false positive.
    return markers if len(markers) > 1 or len(_H1.findall(prose)) <= 2 else []


def _find_heading_markers(prose: str, titles: Sequence[str]) -> list[re.Match[str]]:
    first_level, second_level = list(_H1.finditer(prose)), list(_H2_AFTER_RULE.finditer(prose))
    if not second_level or (len(first_level) > 1 and not second_level[0][0].startswith("llmstxt")):
        return first_level
    # Ordinary headings can follow a horizontal rule too, so only `titles` identifies the pages.
    title_counts = Counter(map(slugify, titles))
    listed_markers = []
    for marker in second_level:
        if title_counts[key := slugify(marker["title"].strip())] > 0:
            title_counts[key] -= 1
            listed_markers.append(marker)
    if len(listed_markers) > len(titles) / 2:
        return listed_markers
    return second_level if second_level[0][0].startswith("llmstxt") else first_level


def _build_pages(text: str, spans: list[tuple[re.Match[str], int]], base_url: str) -> Iterator[Page]:
    section = ""
    for marker, end in spans:
        groups = {name: text[slice(*marker.span(name))] for name in marker.groupdict()}
        body = text[marker.end() : end].strip("\n").rstrip()
        body = body.removesuffix("</page>").rstrip()
        body = "" if body == "---" else body.removesuffix("\n---").rstrip()
        title = find_first_heading(f"# {groups['title']}") if "title" in groups else ""
        if not body and (divider := _DIVIDER.fullmatch(title)):
            section = divider[1]
            continue
        if _JSX.search(mask_code_blocks(body)):
            body = convert_mdx(body).rstrip()
        if title and find_first_heading(body[:300].partition("\n")[0]) != title:
            body = f"# {groups['title']}\n\n{body}".rstrip()
        page = _build_page(
            groups.get("front", ""), title, groups.get("url", ""), body and f"{body}\n", base_url
        )
        yield replace(page, path=f"{slugify(section)}/{page.path}", category=section) if section else page


def _build_page(front_matter: str, title: str, url: str, markdown: str, base_url: str) -> Page:
    fields, _ = split_front_matter(front_matter)
    source_urls = fields.get("source_url")
    declared_urls = [
        url,
        get_text_field(source_urls, "html"),
        get_text_field(source_urls, "md"),
        get_text_field(fields, "url", "source_url"),
    ]
    try:
        urls = [urljoin(base_url, address) for address in declared_urls if address]
        parts = urlsplit(urls[0] if urls else "")
    except ValueError:
        urls, parts = [], urlsplit("")
    title = title or get_text_field(fields, "title") or find_first_heading(markdown)
    path = unquote(parts.path).strip("/") or (not urls and slugify(title).strip("-")) or "index"
    front_matter_page = build_markdown_page(path, front_matter)
    return replace(
        front_matter_page,
        title=title or front_matter_page.title,
        markdown=markdown,
        url=urls[0] if parts.scheme in ("http", "https") else "",
        aliases=tuple(urls[1:]),
        # In Cloudflare's dialect, the first path segment is the product.
        category=front_matter_page.category
        or (path.partition("/")[0] if isinstance(source_urls, dict) else ""),
        deprioritized=front_matter_page.deprioritized
        or get_text_field(fields, "chatbotdeprioritize").lower() == "true",
    )
