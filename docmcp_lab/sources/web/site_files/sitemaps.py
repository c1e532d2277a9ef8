"""Reads a site's sitemaps: XML, sitemap indexes, feeds and plain text."""

import asyncio
import html
import re

from docmcp_lab.sources.web.client import CONNECTIONS_PER_HOST
from docmcp_lab.sources.web.site_files.listings import SiteListReader
from docmcp_lab.sources.web.urls import get_origin, resolve_url

MAX_TOTAL_CHARACTERS = 500_000_000

# A regular expression in place of an XML parser leaves no entities to expand.
_XML_URL = re.compile(
    r"<(?:(?:\w++:)?loc|link)>\s*+(?:<!\[CDATA\[)?([^<\]]{1,2000}+)"
    r"|<link [^<>]{0,200}?href=\"([^\"]{1,2000}+)"
)
_TEXT_URL = re.compile(r"^[ \t]*+(https?://\S{1,2000}+)", re.MULTILINE)
_INDEX = re.compile(r"<(?:\w++:)?sitemapindex\b")


async def read_sitemaps(lists: SiteListReader, max_files: int) -> list[str]:
    """Return the page URLs in scope. Another origin is contacted only if robots.txt names it."""
    scope = lists.scope
    robots_rules = await lists.fetcher.get_robots_rules(scope.prefix)
    listed_urls = dict.fromkeys(
        filter(None, (resolve_url(scope.prefix, url) for url in robots_rules.sitemaps))
    )
    allowed_origins = {get_origin(url) for url in (scope.prefix, *listed_urls)}
    # The guesses are in the scope's directory and at the root.
    guessed_urls = lists.get_candidate_urls("sitemap.xml")
    pending = list(dict.fromkeys([guessed_urls[0], guessed_urls[-1], *listed_urls]))
    seen_urls = set(pending)
    page_urls: list[str] = []
    remaining_files, remaining_characters = max_files, MAX_TOTAL_CHARACTERS
    while pending and remaining_files > 0 and remaining_characters > 0:
        batch_size = min(CONNECTIONS_PER_HOST, remaining_files)
        batch, pending = pending[:batch_size], pending[batch_size:]
        remaining_files -= len(batch)
        requests = (lists.fetch_text(url, is_listed=url in listed_urls) for url in batch)
        for sitemap_url, text in await asyncio.gather(*requests):
            remaining_characters -= len(text)
            urls = _parse_sitemap(text, sitemap_url)
            if not _INDEX.search(text, 0, 10_000):
                page_urls += [url for url in urls if url in scope]
                continue
            new_urls = [url for url in urls if url not in seen_urls and get_origin(url) in allowed_origins]
            pending += sorted(new_urls, key=lambda url: url not in scope)
            seen_urls.update(new_urls)
            listed_urls |= dict.fromkeys(new_urls)
    if pending:
        lists.report_unread_files("sitemap", len(pending))
    return page_urls


def _parse_sitemap(text: str, sitemap_url: str) -> list[str]:
    if text.lstrip().startswith("<"):
        locations = [html.unescape("".join(groups)) for groups in _XML_URL.findall(text)]
    else:
        locations = _TEXT_URL.findall(text)
    return list(dict.fromkeys(resolve_url(sitemap_url, location) for location in locations))
