"""Converts the responses of a crawl to pages."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from urllib.parse import urljoin

from docmcp_lab.core.records import Page
from docmcp_lab.sources.conversion.batch import BatchConverter
from docmcp_lab.sources.conversion.cache import ConversionCache
from docmcp_lab.sources.conversion.context import DocumentInput, SetContext
from docmcp_lab.sources.source import Source, SourceContent
from docmcp_lab.sources.web.cache import CrawlCache
from docmcp_lab.sources.web.crawler import CrawledPage
from docmcp_lab.sources.web.outline import find_markdown_links

_RELATIVE_URL = re.compile(r"[\w./][\w./%#?=&-]*")


def convert_crawled_pages(
    crawled_pages: dict[str, CrawledPage],
    source: Source,
    content: SourceContent,
    crawl_cache: CrawlCache,
    conversion_cache: ConversionCache,
) -> Iterator[Page]:
    """Yield the pages, and add their problems and page info to `content`."""
    documents = [_build_input(path, page, crawl_cache) for path, page in crawled_pages.items()]
    context = SetContext(documents, conversion_cache)
    return BatchConverter(source, context, content, _finalize_page).iterate_pages()


def _build_input(path: str, page: CrawledPage, cache: CrawlCache) -> DocumentInput:
    url, content = page.resource.url, page.content
    aliases = tuple(alias for alias in (content.url, *page.aliases) if alias != url)
    suffix = content.suffix or (".html" if content.kind == "html" else ".md")
    return DocumentInput(
        path, suffix, lambda: content.digest, partial(cache.get_body, content.url), url, aliases
    )


def _finalize_page(document: DocumentInput, page: Page) -> Page:
    markdown = (
        _make_links_absolute(page.markdown, document.url) if document.suffix == ".md" else page.markdown
    )
    aliases = (*page.aliases, *document.aliases) if page.path == document.name else page.aliases
    return replace(page, markdown=markdown, url=page.url or document.url, aliases=aliases)


def _make_links_absolute(markdown: str, url: str) -> str:
    parts, position = [], 0
    for link in find_markdown_links(markdown):
        if _RELATIVE_URL.fullmatch(link[2]):
            parts += [markdown[position : link.start(2)], urljoin(url, link[2])]
            position = link.end(2)
    return "".join([*parts, markdown[position:]])
