"""Crawls one site: determines the scope, reads llms.txt and sitemaps, then follows links."""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from docmcp_lab.core.errors import InputError, SourceError
from docmcp_lab.core.records import Page, Problem, SetMetadata
from docmcp_lab.sources.credentials import find_query_credentials
from docmcp_lab.sources.source import PageInfo
from docmcp_lab.sources.web.cache import CrawlCache, Resource
from docmcp_lab.sources.web.client import Client
from docmcp_lab.sources.web.crawler import CrawledPage, Crawler, CrawlPolicy
from docmcp_lab.sources.web.fetcher import Fetcher
from docmcp_lab.sources.web.site_files.listings import (
    MAX_LISTING_FILES,
    ListEntry,
    SiteListReader,
    assign_listed_urls,
)
from docmcp_lab.sources.web.site_files.sitemaps import read_sitemaps
from docmcp_lab.sources.web.urls import (
    Scope,
    choose_scope,
    get_parent_url,
    is_asset,
    resolve_url,
    to_directory_url,
)


@dataclass(frozen=True, kw_only=True)
class CrawlRequest:
    url: str
    policy: CrawlPolicy
    private_headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    # None trusts every address. Otherwise only these hosts may be private.
    allowed_hosts: Sequence[str] | None = None
    # With a timeout, the crawl skips llms-full.txt, reads few sitemaps and may return a partial result.
    timeout: float | None = None


@dataclass(kw_only=True)
class Site:
    """The result of a crawl. The response bodies of `crawled` are in the cache."""

    scope: Scope
    start: Resource | None = None
    crawled: dict[str, CrawledPage] = field(default_factory=dict)
    llms_full_pages: list[Page] = field(default_factory=list)
    list_entries: list[ListEntry] = field(default_factory=list)
    metadata: SetMetadata = field(default_factory=SetMetadata)
    problems: list[Problem] = field(default_factory=list)
    page_info: dict[str, PageInfo] = field(default_factory=dict)


def normalize_start_url(url: str) -> str:
    if not (address := resolve_url("", url)):
        raise InputError(
            "That is not a usable URL. Give one that starts with https:// and holds no password."
        )
    return address


def crawl_site(request: CrawlRequest, cache: CrawlCache) -> Site:
    """Blocks. Requests run on a thread of their own, since a notebook's already has an event loop."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(_run_crawl(request, cache))

    def run_loop() -> Site:
        with asyncio.Runner(loop_factory=lambda: loop):
            return loop.run_until_complete(task)

    with ThreadPoolExecutor(1, "crawl") as thread:
        result = thread.submit(run_loop)
        try:
            return result.result()
        finally:
            if not result.done():
                loop.call_soon_threadsafe(task.cancel)


async def _run_crawl(request: CrawlRequest, cache: CrawlCache) -> Site:
    url = normalize_start_url(request.url)
    client = Client(url, private_headers=request.private_headers, allowed_hosts=request.allowed_hosts)
    site = Site(scope=Scope(get_parent_url(url)))
    cache.begin()
    try:
        async with asyncio.timeout(request.timeout):
            await _read_site(site, url, request, Fetcher(client, cache))
    except TimeoutError:
        if not site.crawled:
            raise SourceError(f"{url} gave no page within {request.timeout:g} s. Try again later.") from None
        site.problems.append(Problem("incomplete", "", f"the crawl stopped after {request.timeout:g} s"))
    except SourceError:
        cache.finish(delete_unvisited=False)
        raise
    else:
        cache.finish(delete_unvisited=all(problem.kind == "skipped" for problem in site.problems))
    finally:
        await client.close()
        cache.close()
    return site


async def _read_site(site: Site, url: str, request: CrawlRequest, fetcher: Fetcher) -> None:
    name = url.partition("?")[0].rpartition("/")[2]
    is_list = name.startswith("llms") and name.endswith(".txt")
    start = await _fetch_start_page(url, fetcher, is_list=is_list)
    if is_list and start.kind == "html":
        # The list is really a web page, so the site that it belongs to is read instead.
        return await _read_site(site, get_parent_url(url), request, fetcher)
    if is_list or start.kind == "document":
        scope = Scope(get_parent_url(start.url))
    else:
        site.start, scope = start, choose_scope(url, start.url, start.outline.links)
    site.scope = replace(scope, credentials=find_query_credentials(url))
    lists = SiteListReader(fetcher, site.scope)
    policy = replace(request.policy, follows_links=not is_list)
    crawler = Crawler(fetcher, site.scope, policy)
    site.crawled, site.page_info = crawler.pages, crawler.page_info
    if is_list:
        await _read_named_list(site, start.url, name, lists, crawler)
    elif start.kind == "document":
        await crawler.add_start_page(start)
    else:
        await _read_site_lists(site, start, lists, crawler, is_quick=request.timeout is not None)
    # Pages without URLs cannot be matched with links, so crawling would duplicate them.
    can_crawl = not site.llms_full_pages or any(page.url in site.scope for page in site.llms_full_pages)
    site.llms_full_pages = assign_listed_urls(site.llms_full_pages, site.list_entries, site.scope)
    included_pages = [page for page in site.llms_full_pages if policy.is_included(page.path)]
    if len(included_pages) > policy.max_pages:
        site.llms_full_pages = included_pages[: policy.max_pages]
        reason = f"llms-full.txt was cut at the limit of {policy.max_pages:,} pages; raise max_pages"
        site.problems.append(Problem("incomplete", "", reason))
    policy.max_pages -= min(len(included_pages), policy.max_pages)
    if can_crawl:
        await crawler.run()
        site.problems += crawler.problems
    else:
        site.crawled = {}
    site.metadata = lists.metadata
    site.problems += lists.problems
    if start.outline.needs_javascript and not site.crawled and not site.llms_full_pages:
        raise SourceError(
            f"{url} is an empty shell that JavaScript fills, and the site offers no llms.txt. "
            "Read it with Firecrawl: crawler='firecrawl' (--crawler firecrawl)."
        )
    return None


async def _fetch_start_page(url: str, fetcher: Fetcher, *, is_list: bool) -> Resource:
    login_remedy = (
        "If the site is private, put its header in an environment variable and name it with header_env."
    )
    try:
        start = await fetcher.fetch(url, "dump" if is_list else "page")
    except SourceError as error:
        remedy = login_remedy if str(error).endswith(("401", "403")) else "Check the URL and try again."
        raise SourceError(f"Cannot read {url}: {error}. {remedy}") from None
    if start.outline.has_password_field and not start.url.startswith(to_directory_url(url).rstrip("/")):
        raise SourceError(f"{url} redirects to a sign-in page. {login_remedy}")
    return start


async def _read_named_list(site: Site, url: str, name: str, lists: SiteListReader, crawler: Crawler) -> None:
    if name == "llms.txt":
        site.list_entries = await lists.read_llms_txt([url], anywhere=True)
        for entry in site.list_entries:
            crawler.add(entry.url, f"{entry.title} {entry.summary}")
        if not site.list_entries:
            site.llms_full_pages = await lists.read_llms_full(lists.llms_full_urls, [], None)
    else:
        site.list_entries = await lists.read_llms_txt([f"{site.scope.prefix}llms.txt"], anywhere=True)
        site.llms_full_pages = await lists.read_llms_full(
            [url], [entry.title for entry in site.list_entries], None
        )


async def _read_site_lists(
    site: Site, start: Resource, lists: SiteListReader, crawler: Crawler, *, is_quick: bool
) -> None:
    """Lists supplement the links, so a partial list or one for another scope loses no page."""
    scope = site.scope
    translations = [Scope(to_directory_url(url)) for url in start.outline.translations]
    crawler.excluded_scopes = [
        other for other in translations if start.url not in other and scope.prefix not in other
    ]
    list_entries, sitemap_urls = await asyncio.gather(
        lists.read_llms_txt(lists.get_candidate_urls("llms.txt")),
        read_sitemaps(lists, 4 if is_quick else MAX_LISTING_FILES),
    )
    site.list_entries = [entry for entry in list_entries if crawler.is_in_scope(entry.url)]
    sitemap_urls = [url for url in sitemap_urls if crawler.is_in_scope(url) and not is_asset(url)]
    if not is_quick:
        linked_urls = [url for url in start.outline.links if crawler.is_in_scope(url) and not is_asset(url)]
        known_page_count = max(
            len(site.list_entries), len({scope.get_path(url) for url in (*sitemap_urls, *linked_urls)})
        )
        titles = [entry.title for entry in list_entries]
        site.llms_full_pages = await lists.read_llms_full(
            [*lists.get_candidate_urls("llms-full.txt"), *lists.llms_full_urls], titles, known_page_count
        )
    for page in site.llms_full_pages:
        crawler.mark_done(page.path)
    for entry in site.list_entries:
        crawler.add(entry.url, f"{entry.title} {entry.summary}")
    await crawler.add_start_page(start)
    for url in sitemap_urls:
        crawler.add(url)
