"""A short crawl of a site that is not indexed, for pages that match a query. The URL is not trusted."""

import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import unquote

from docmcp_lab.core.errors import InputError
from docmcp_lab.sources.conversion.cache import ConversionCache
from docmcp_lab.sources.source import CRAWLERS, Source, SourceContent
from docmcp_lab.sources.web.cache import CrawlCache
from docmcp_lab.sources.web.crawler import CrawlPolicy
from docmcp_lab.sources.web.reader import build_content
from docmcp_lab.sources.web.site import CrawlRequest, crawl_site

# Some clients time out a tool call after a minute.
TIMEOUT_SECONDS = 45

# A word is a run of letters or digits, or one character of a script that has no spaces.
_WORD = re.compile(r"[\u3040-\u9fff]|[A-Z]?[^\W_A-Z\u3040-\u9fff]+|[A-Z]+(?![a-z])")
_STOP_WORDS = frozenset(
    re.split(" ", "a an and are can do does for how i in is it my of on the to what with")
)


def discover_pages(
    root_url: str,
    query: str,
    *,
    max_pages: int,
    allowed_hosts: Sequence[str] = (),
    crawler: str = "builtin",
    firecrawl_url: str = "",
    on_progress: Callable[[int, int], None] | None = None,
) -> SourceContent:
    """Up to `max_pages` pages under `root_url`, reached by the links most like `query`. Blocks.

    Addresses that are not public are refused on every hop, unless the host is in `allowed_hosts`.
    `on_progress(done, total)` may be called from another thread. `pages` is a list.
    """
    if crawler not in CRAWLERS or max_pages < 1:
        raise InputError(f"Choose a crawler from {', '.join(CRAWLERS)} and a max_pages above 0.")
    query_stems = _extract_stems(query[:2000])
    policy = CrawlPolicy(
        max_pages=max_pages,
        priority=lambda url, text: _compute_priority(query_stems, url, text),
        # A small lookahead lets each page's links affect which page is requested next.
        lookahead=min(4, max(1, max_pages // 5)),
        on_progress=on_progress or (lambda done, total: None),
    )
    if crawler == "firecrawl":
        from docmcp_lab.sources.web.firecrawl.reader import discover_with_firecrawl

        return discover_with_firecrawl(root_url, policy, allowed_hosts, firecrawl_url, TIMEOUT_SECONDS)
    request = CrawlRequest(
        url=root_url, policy=policy, allowed_hosts=tuple(allowed_hosts), timeout=TIMEOUT_SECONDS
    )
    with tempfile.TemporaryDirectory() as directory:
        cache = CrawlCache(Path(directory))
        try:
            content = build_content(
                crawl_site(request, cache), Source(locations=(root_url,)), cache, ConversionCache()
            )
            content.pages = list(content.pages)
        finally:
            cache.close()
    return content


def _extract_stems(text: str) -> set[str]:
    """Truncate words to five letters, which matches "caching" with "cached"."""
    words = {word.lower() for word in _WORD.findall(text)} - _STOP_WORDS
    return {re.sub(r"(?<=\w{3})(?:ing|e?s|ed?)$", "", word)[:5] for word in words}


def _compute_priority(query_stems: set[str], url: str, text: str) -> float:
    """Lower for links that share more words with the query, and among those for the more specific."""
    path = unquote(url.split("/", 3)[-1])
    link_stems = _extract_stems(f"{text} {path}")
    shared_count = len(query_stems & link_stems)
    return (
        -shared_count
        - shared_count / (len(link_stems) + 1)
        + 0.001 * path.strip("/").count("/")
        + 0.5 * ("?" in url)
    )
