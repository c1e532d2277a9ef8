"""Turns the Markdown of one converted file into pages: one if it is short, else one for each section."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, pairwise
from pathlib import PurePosixPath

from docmcp_lab.core.records import Page, Problem, SetMetadata
from docmcp_lab.core.text.markdown import Block, parse_headings
from docmcp_lab.sources.conversion.document import Document
from docmcp_lab.sources.source import EMPTY, SourceContent

# A search returns one hit for each page, so a whole book must not be one page.
MAX_SECTION_CHARACTERS = 20_000


def build_pages(document: Document, markdown: str, *, title: str = "", url: str = "") -> SourceContent:
    """`title` is the one in the file's metadata, if any."""
    if not markdown.strip():
        return SourceContent(problems=[Problem("skipped", document.path, EMPTY)])
    headings = parse_headings(markdown)
    top_headings = _select_top_level(headings)
    if not title:
        has_title = (
            top_headings and top_headings[0].level == 1 and not markdown[: top_headings[0].start].strip()
        )
        title = top_headings[0].title if has_title else PurePosixPath(document.path).stem
    root = Page("", title, markdown, url or document.url)
    pages = [
        replace(page, path=page.path or "index")
        for page in _split_page(root, headings, 0, len(markdown), {"index"})
    ]
    if len(pages) == 1:
        pages = [replace(root, path=document.path)]
    return SourceContent(pages=pages, metadata=SetMetadata(title=title))


def reserve_path(path: str, used_paths: set[str]) -> str:
    """Return `path`, with a number appended if it is in `used_paths`, and add the result to them."""
    candidates = (f"{path}-{number}" if number > 1 else path for number in count(1))
    path = next(candidate for candidate in candidates if candidate not in used_paths)
    used_paths.add(path)
    return path


def _split_page(
    page: Page, headings: list[Block], start: int, end: int, used_paths: set[str]
) -> Iterator[Page]:
    """`page.markdown` is the whole file. `headings` are those inside the section from `start` to `end`."""
    subsections = _select_top_level(headings) if end - start > MAX_SECTION_CHARACTERS else []
    boundaries = [*(heading.start for heading in subsections), end]
    if (text := page.markdown[start : boundaries[0]]).strip():
        yield replace(page, markdown=text.strip() + "\n")
    positions = {heading.start: index for index, heading in enumerate(headings)}
    for heading, (section_start, section_end) in zip(subsections, pairwise(boundaries), strict=True):
        name = re.sub(r"\W+", "-", heading.title.lower())[:60].strip("-") or "section"
        path = reserve_path(f"{page.path}/{name}".lstrip("/"), used_paths)
        inner_headings = headings[positions[section_start] + 1 : positions.get(section_end)]
        url = (
            f"{page.url.partition('#')[0]}#{heading.anchor}"
            if heading.anchor.startswith("page=")
            else page.url
        )
        subsection = replace(page, path=path, title=heading.title, url=url)
        yield from _split_page(subsection, inner_headings, section_start, section_end, used_paths)


def _select_top_level(headings: list[Block]) -> list[Block]:
    level = min((heading.level for heading in headings), default=0)
    return [heading for heading in headings if heading.level == level]
