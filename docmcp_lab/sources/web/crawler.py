"""Follows links within a scope. Responses are processed in request order, so a crawl is deterministic."""

import asyncio
import heapq
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.records import Problem
from docmcp_lab.sources.source import EXCLUDED, PageInfo
from docmcp_lab.sources.web.cache import Resource
from docmcp_lab.sources.web.client import FetchError, ServerUnavailableError
from docmcp_lab.sources.web.fetcher import Fetcher, NoPageError
from docmcp_lab.sources.web.urls import Scope, is_asset, is_markdown

MAX_TOTAL_BYTES = 2_000_000_000
MAX_CONSECUTIVE_FAILURES = 20
# Dead links, redirects and duplicates use up requests without giving a page.
REQUESTS_PER_PAGE = 4
NEEDS_JAVASCRIPT = "it is an empty shell that JavaScript fills; crawler='firecrawl' can read such pages"


@dataclass(kw_only=True)
class CrawledPage:
    """`resource` is the response for the page's URL; `content` is its Markdown version, if any."""

    resource: Resource
    content: Resource
    aliases: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class CrawlPolicy:
    max_pages: int
    # Lower comes first, given a URL and the text of a link to it.
    priority: Callable[[str, str], float] = lambda url, text: "?" in url
    # How many requests are started ahead of the one whose result is awaited.
    lookahead: int = 24
    is_included: Callable[[str], bool] = bool
    # Whether to fetch a page outside `include` for its links, given the paths crawled so far.
    may_link_to_included: Callable[[str, list[str]], bool] = lambda path, crawled_paths: False
    on_progress: Callable[[int, int], None] = lambda done, total: None
    follows_links: bool = True


class Crawler:
    def __init__(self, fetcher: Fetcher, scope: Scope, policy: CrawlPolicy) -> None:
        self.pages: dict[str, CrawledPage] = {}
        self.page_info: dict[str, PageInfo] = {}
        self.excluded_scopes: list[Scope] = []
        self._fetcher, self._scope, self._policy = fetcher, scope, policy
        self._problems: dict[str, Problem] = {}
        self._queue: list[tuple[float, int, str]] = []
        self._sequence = count()
        self._priorities: dict[str, float] = {}
        # For each path, the equivalent URLs that have not been requested.
        self._candidate_urls: defaultdict[str, deque[str]] = defaultdict(deque)
        self._in_flight: dict[str, tuple[str, asyncio.Task[CrawledPage]]] = {}
        self._done_paths: set[str] = set()
        self._markdown_paths: set[str] = set()
        self._paths_by_digest: dict[str, str] = {}
        self._excluded_urls: dict[str, str] = {}
        self._consecutive_failures = 0

    @property
    def problems(self) -> list[Problem]:
        return list(self._problems.values())

    def mark_done(self, path: str) -> None:
        self._done_paths.add(path)
        self._markdown_paths.add(path)

    def is_in_scope(self, url: str) -> bool:
        return url in self._scope and not any(url in scope for scope in self.excluded_scopes)

    def add(self, url: str, text: str = "") -> None:
        priority = self._policy.priority(url, text)
        is_new = url not in self._priorities
        if not is_new and self._priorities[url] <= priority:
            return
        self._priorities[url] = priority
        path = self._get_path(url)
        if is_markdown(url):
            self._markdown_paths.add(path)
        if not self._policy.is_included(path):
            self._excluded_urls.setdefault(path, url)
            self._problems[path] = Problem("skipped", path, EXCLUDED)
            return
        if is_new:
            self._candidate_urls[path].append(url)
        heapq.heappush(self._queue, (priority, next(self._sequence), path))

    async def add_start_page(self, resource: Resource) -> None:
        self._add_page(self._get_path(resource.url), await self._fetch_content(resource))

    async def run(self) -> None:
        try:
            for request_count in count():
                self._start_requests()
                if reason := self._get_stop_reason(request_count):
                    self._problems[""] = Problem("incomplete", "", reason)
                if reason or not self._in_flight:
                    return
                await self._await_request(next(iter(self._in_flight)))
                done = len(self.pages)
                total = min(max(len(self._candidate_urls), done), self._policy.max_pages)
                self._policy.on_progress(done, total)
        finally:
            pending_tasks = [task for _, task in self._in_flight.values()]
            for task in pending_tasks:
                task.cancel()
            await asyncio.gather(*pending_tasks, return_exceptions=True)

    def _get_path(self, url: str) -> str:
        path = self._scope.get_path(url)
        return stem if (stem := path.removesuffix(".html")) in self._markdown_paths else path

    def _is_pending(self, path: str) -> bool:
        is_started = path in self._done_paths or path in self._in_flight
        return bool(self._candidate_urls[path]) and not is_started

    def _start_requests(self) -> None:
        capacity = min(self._policy.lookahead, self._policy.max_pages - len(self.pages))
        while self._queue and (len(self._in_flight) < capacity or not self._is_pending(self._queue[0][2])):
            if self._is_pending(path := heapq.heappop(self._queue)[2]):
                self._start_request(path, self._candidate_urls[path].popleft())
        while self._excluded_urls and capacity and not self._in_flight:
            url = self._excluded_urls.pop(path := next(iter(self._excluded_urls)))
            if path not in self._done_paths and self._policy.may_link_to_included(path, list(self.pages)):
                self._start_request(path, url)

    def _start_request(self, path: str, url: str) -> None:
        self._in_flight[path] = url, asyncio.create_task(self._fetch_page(url))

    def _get_stop_reason(self, request_count: int) -> str:
        limit = self._policy.max_pages
        if not self._queue and not self._in_flight:
            return ""
        if len(self.pages) >= limit or request_count > REQUESTS_PER_PAGE * limit + 50:
            return f"the crawl stopped at its limit of {limit:,} pages; raise max_pages or exclude some paths"
        if self._fetcher.client.bytes_read > MAX_TOTAL_BYTES:
            return f"the crawl stopped at its limit of {MAX_TOTAL_BYTES / 1e9:g} GB; exclude some paths"
        if self._consecutive_failures >= MAX_CONSECUTIVE_FAILURES:
            return f"the site was unavailable for {MAX_CONSECUTIVE_FAILURES} pages in a row; sync again later"
        return ""

    async def _fetch_page(self, url: str) -> CrawledPage:
        def may_follow(target: str) -> bool:
            is_included = self._policy.is_included
            is_target_included = is_included(self._get_path(target)) or not is_included(self._get_path(url))
            return not self._policy.follows_links or (self.is_in_scope(target) and is_target_included)

        return await self._fetch_content(await self._fetcher.fetch(url, may_follow=may_follow))

    async def _fetch_content(self, resource: Resource) -> CrawledPage:
        content = resource
        if (markdown_url := resource.outline.markdown_url) and markdown_url in self._scope:
            try:
                content = await self._fetcher.fetch(markdown_url, may_follow=self.is_in_scope)
            except SourceError as error:
                # A transient error must not replace the stored Markdown version with the HTML version.
                if isinstance(error, FetchError) and self._fetcher.get_cached_resource(markdown_url):
                    raise
        return CrawledPage(resource=resource, content=content if content.kind == "text" else resource)

    async def _await_request(self, path: str) -> None:
        url, task = self._in_flight[path]
        try:
            page = await task
        except SourceError as error:
            is_unavailable = isinstance(error, ServerUnavailableError)
            self._consecutive_failures = self._consecutive_failures + 1 if is_unavailable else 0
            if path not in self._problems or self._problems[path].kind != "failed":
                self._problems[path] = Problem(
                    "skipped" if isinstance(error, NoPageError) else "failed", path, str(error)
                )
            # Follow the cached links, so that the pages below a failed page are not removed.
            if isinstance(error, FetchError) and (cached := self._fetcher.get_cached_resource(url)):
                self._add_links(cached)
        else:
            self._consecutive_failures = 0
            self._add_page(path, page)
        if path not in self.pages:
            self._record_redirect(path, url)
        del self._in_flight[path]
        heapq.heappush(self._queue, (0, next(self._sequence), path))

    def _record_redirect(self, path: str, url: str) -> None:
        resource, is_current = self._fetcher.cache.get_resource(url)
        if resource and resource.location and is_current:
            final_resource = self._fetcher.get_cached_resource(url)
            target = final_resource.url if final_resource else resource.location
            self.page_info[path] = PageInfo(redirect_url=target, is_temporary_redirect=resource.is_temporary)

    def _add_page(self, requested_path: str, page: CrawledPage) -> None:
        resource, outline = page.resource, page.resource.outline
        is_variant = "?" in resource.url and outline.canonical == resource.url.partition("?")[0]
        path = self._get_path(outline.canonical if is_variant else resource.url)
        if resource.url not in self._scope and not self._policy.follows_links:
            path = requested_path
        is_new = path not in self._done_paths
        self._done_paths |= {requested_path, path}
        self._add_links(resource)
        if self._policy.is_included(requested_path):
            self._problems.pop(requested_path, None)
        if not is_new or not self._policy.is_included(path):
            return
        if page.content.outline.needs_javascript:
            self._problems[path] = Problem("failed", path, NEEDS_JAVASCRIPT)
        elif (original := self._paths_by_digest.setdefault(page.content.digest, path)) != path:
            self.pages[original].aliases.append(resource.url)
            self.page_info[path] = PageInfo(copy_of=original)
            self._problems[path] = Problem("skipped", path, f"it is a copy of {original}")
        else:
            self._problems.pop(path, None)
            self.page_info.pop(path, None)
            self.pages[path] = page

    def _add_links(self, resource: Resource) -> None:
        for url, text in resource.outline.links.items() if self._policy.follows_links else ():
            if self.is_in_scope(url) and not is_asset(url):
                self.add(url, text)
