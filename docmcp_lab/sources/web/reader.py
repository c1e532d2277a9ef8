"""A website as a set of pages."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from docmcp_lab.core.progress import track_progress
from docmcp_lab.core.records import Page, SetMetadata
from docmcp_lab.sources.conversion.cache import ConversionCache
from docmcp_lab.sources.credentials import load_private_headers
from docmcp_lab.sources.html.document import get_meta_content, parse_html
from docmcp_lab.sources.html.nodes import get_text
from docmcp_lab.sources.source import Source, SourceContent
from docmcp_lab.sources.web.cache import CrawlCache
from docmcp_lab.sources.web.crawler import CrawlPolicy
from docmcp_lab.sources.web.pages import convert_crawled_pages
from docmcp_lab.sources.web.site import CrawlRequest, Site, crawl_site
from docmcp_lab.sources.web.toc import build_site_toc

_TITLE_SEPARATOR = re.compile(r" [-–—|·»] |: ")


def read_website(
    source: Source, cache_directory: Path, stored_digests: Mapping[str, str] | None = None
) -> SourceContent:
    """Read every page of the site. `cache_directory` lets a later call resume or revalidate."""
    if source.crawler == "firecrawl":
        from docmcp_lab.sources.web.firecrawl.reader import read_with_firecrawl

        return read_with_firecrawl(source, cache_directory)
    headers = load_private_headers(source.header_env)
    cache = CrawlCache(cache_directory)
    progress_bar: tqdm[None] = track_progress(None, "Crawling")

    def show_progress(done: int, total: int) -> None:
        progress_bar.total = total
        progress_bar.update(done - progress_bar.n)

    policy = replace(_build_policy(source), on_progress=show_progress)
    with progress_bar, closing(cache):
        site = crawl_site(CrawlRequest(url=source.url, policy=policy, private_headers=headers), cache)
    return build_content(site, source, cache, ConversionCache(cache_directory, stored_digests))


def build_content(
    site: Site, source: Source, cache: CrawlCache, conversion_cache: ConversionCache
) -> SourceContent:
    content = SourceContent(metadata=site.metadata, problems=site.problems, page_info=site.page_info)

    def iterate_pages() -> Iterator[Page]:
        titles = {}
        with closing(cache):
            crawled_pages = convert_crawled_pages(site.crawled, source, content, cache, conversion_cache)
            for page in chain(site.llms_full_pages, crawled_pages):
                titles[page.path] = page.title
                yield page
            content.toc += build_site_toc(site, titles, cache)
            if not site.metadata.title and site.start and site.start.kind == "html":
                content.metadata = _read_site_metadata(cache.get_text(site.start.url), titles.values())

    content.pages = iterate_pages()
    return content


def _read_site_metadata(start_html: str, page_titles: Iterable[str]) -> SetMetadata:
    """The title is the declared site name, or the part of `<title>` that is no page's own title."""
    tree = parse_html(start_html)
    title_node = tree.css_first("head > title")
    title_parts = _TITLE_SEPARATOR.split(get_text(title_node)) if title_node else []
    own_titles = set(page_titles)
    site_names = [part for part in title_parts if part not in own_titles] or title_parts[1:]
    title = get_meta_content(tree, "og:site_name", "application-name") or "".join(site_names[-1:])
    return SetMetadata(title=title, description=get_meta_content(tree, "description"))


def _build_policy(source: Source) -> CrawlPolicy:
    exclude_filter = replace(source, include=())
    include_filters = [
        replace(source, include=(pattern,), exclude=()) for pattern in source.include if pattern[0] != "!"
    ]
    literal_prefixes = [re.split(r"[*?\[]", pattern.lstrip("/"))[0] for pattern in source.include]

    def is_excluded(path: str) -> bool:
        # An index page has its directory's path without the slash, which `directory/` does not match.
        return not (exclude_filter.matches_patterns(path) and exclude_filter.matches_patterns(f"{path}/"))

    def may_link_to_included(path: str, crawled_paths: list[str]) -> bool:
        if is_excluded(path):
            return False
        # A flat site has no directories: there, lang.html lists lang_select.html and its siblings.
        child_prefixes = tuple(path.removesuffix(".html") + separator for separator in "/_-.")
        is_parent = any(f"{start}/".startswith(child_prefixes) for start in literal_prefixes)
        return is_parent or not all(
            any(map(pattern.matches_patterns, crawled_paths)) for pattern in include_filters
        )

    return CrawlPolicy(
        max_pages=source.max_pages,
        is_included=lambda path: source.matches_patterns(path) and not is_excluded(path),
        may_link_to_included=may_link_to_included,
    )
