"""Sites that need JavaScript, rendered by Firecrawl, hosted or self-hosted."""

import socket
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from tenacity import Retrying, retry_if_exception, stop_after_attempt, stop_after_delay, wait_fixed
from tqdm import tqdm
from yarl import URL

from docmcp_lab.core.errors import InputError, SourceError
from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.progress import track_progress
from docmcp_lab.core.records import Page, Problem
from docmcp_lab.sources.formats.front_matter import find_first_heading
from docmcp_lab.sources.source import SKIPPED_TITLES, Source, SourceContent
from docmcp_lab.sources.web.cache import CrawlCache
from docmcp_lab.sources.web.client import MAX_WAIT_SECONDS
from docmcp_lab.sources.web.crawler import CrawlPolicy
from docmcp_lab.sources.web.firecrawl.api import FirecrawlApi, FirecrawlRequestError
from docmcp_lab.sources.web.guard import PrivateAddressError, check_address, is_allowed
from docmcp_lab.sources.web.site import normalize_start_url
from docmcp_lab.sources.web.urls import Scope, choose_scope, is_asset, resolve_url, to_directory_url

POLL_SECONDS = 2.0
MAX_STALLED_SECONDS = 600
MAX_POLL_FAILURES = 15
MAX_MAPPED_LINKS = 2000


def read_with_firecrawl(source: Source, cache_directory: Path) -> SourceContent:
    if source.header_env:
        raise InputError(
            "header_env cannot be used with Firecrawl, which would receive the secret. Use crawler='builtin'."
        )
    url = normalize_start_url(source.url)
    api = FirecrawlApi(source.firecrawl_url)
    with closing(CrawlCache(cache_directory)) as cache:
        # An interrupted crawl is already paid for, so it is resumed.
        request_digest = compute_digest(url, source.firecrawl_url, source.max_pages)
        job = cache.get_state("firecrawl") or {}
        if job.get("request") != request_digest or time.time() - job["at"] > 3600:
            job = _start_job(api, url, source.max_pages)
        cache.put_state("firecrawl", job | {"request": request_digest, "at": time.time()})
        scope = Scope(to_directory_url(url), source.query_credentials)
        try:
            content = _collect_results(api, job["id"], scope, job["limit"])
        except SourceError as error:
            if not (isinstance(error, FirecrawlRequestError) and error.is_transient):
                cache.put_state("firecrawl", None)
                with suppress(SourceError):
                    api.cancel_crawl(job["id"])
            raise
        cache.put_state("firecrawl", None)
    return content


def _start_job(api: FirecrawlApi, url: str, limit: int) -> dict[str, Any]:
    """Firecrawl rejects a `limit` above the account's credits, however few pages the site has."""
    try:
        return {"id": api.start_crawl(url, limit), "limit": limit}
    except FirecrawlRequestError as error:
        remaining_credits = 0
        with suppress(SourceError):
            remaining_credits = api.get_remaining_credits() if error.status == 402 else 0
        if not 0 < remaining_credits < limit:
            raise
    return {"id": api.start_crawl(url, remaining_credits), "limit": remaining_credits}


def _collect_results(api: FirecrawlApi, job_id: str, scope: Scope, max_pages: int) -> SourceContent:
    job = _wait_for_job(api, job_id)
    results: list[Page | Problem] = []
    stop_reason = "" if job.status == "completed" else f"Firecrawl's crawl ended as {job.status}"
    try:
        for document in _iterate_documents(api, job):
            results.append(_build_page(document, scope))
        received_count = len(results)
        errors = api.get_errors(job_id)
        results += [
            Problem("failed", _get_page_path(failure.url, scope), failure.error) for failure in errors.errors
        ]
        robots_reason = "the site's robots.txt forbids fetching it"
        results += [
            Problem("skipped", _get_page_path(url, scope), robots_reason) for url in errors.robots_blocked
        ]
        if received_count < job.completed:
            stop_reason = (
                stop_reason or f"Firecrawl returned {received_count:,} of its {job.completed:,} pages"
            )
        elif received_count + len(errors.errors) >= max_pages:
            remedy = "raise max_pages or add credits"
            stop_reason = stop_reason or f"the crawl stopped at its limit of {max_pages:,} pages; {remedy}"
    except SourceError as error:
        stop_reason = str(error)
    content = _build_content(results)
    if stop_reason and not content.pages:
        raise SourceError(f"No page of {scope.prefix} was read: {stop_reason}")
    content.problems += [Problem("incomplete", "", stop_reason)] if stop_reason else []
    return content


def _wait_for_job(api: FirecrawlApi, job_id: str) -> Any:
    last_change = time.monotonic()
    progress_bar: tqdm[None] = track_progress(None, "Firecrawl")
    with progress_bar:
        completed_count = 0
        while (job := _poll_status(api, job_id)).status == "scraping":
            if job.completed > completed_count:
                progress_bar.total, last_change = job.total, time.monotonic()
                progress_bar.update(job.completed - completed_count)
                completed_count = job.completed
            elif time.monotonic() - last_change > MAX_STALLED_SECONDS:
                raise SourceError(f"Firecrawl made no progress for {MAX_STALLED_SECONDS} s. Try again later.")
            time.sleep(POLL_SECONDS)
    return job


def _poll_status(api: FirecrawlApi, job_id: str) -> Any:
    retrying = Retrying(
        retry=retry_if_exception(
            lambda error: isinstance(error, FirecrawlRequestError) and error.is_transient
        ),
        stop=stop_after_attempt(MAX_POLL_FAILURES) | stop_after_delay(MAX_WAIT_SECONDS),
        wait=wait_fixed(POLL_SECONDS),
        reraise=True,
    )
    return retrying(api.get_status, job_id)


def _iterate_documents(api: FirecrawlApi, job: Any) -> Iterator[Any]:
    # The SDK's own pagination suppresses errors and returns a partial result as complete.
    visited_urls = set()
    yield from job.data
    while job.next and job.next not in visited_urls:
        visited_urls.add(job.next)
        job = api.get_next_page(job.next)
        yield from job.data


def discover_with_firecrawl(
    root_url: str, policy: CrawlPolicy, allowed_hosts: Sequence[str], api_url: str, timeout: float
) -> SourceContent:
    url, deadline = normalize_start_url(root_url), time.monotonic() + timeout
    _check_host(url, allowed_hosts)
    api = FirecrawlApi(api_url, timeout=timeout)
    links = {
        resolve_url(url, link.url): f"{link.title or ''} {link.description or ''}"
        for link in api.map_site(url, MAX_MAPPED_LINKS)
    }
    scope = choose_scope(url, url, links)
    links_in_scope = [link for link in links if link in scope and not is_asset(link)] or [url]
    links_in_scope.sort(key=lambda link: policy.priority(link, links.get(link, "")))
    selected_links = links_in_scope[: policy.max_pages]

    def scrape_page(link: str) -> Page | Problem:
        if time.monotonic() > deadline:
            return Problem("failed", scope.get_path(link), f"the search stopped after {timeout:g} s")
        try:
            document = api.scrape_url(link)
            if (final_url := resolve_url(link, document.metadata_typed.url or link)) not in scope:
                _check_host(final_url or link, allowed_hosts)
            return _build_page(document, scope)
        except SourceError as error:
            return Problem("failed", scope.get_path(link), str(error))

    results: list[Page | Problem] = []
    with ThreadPoolExecutor(policy.lookahead) as executor:
        for result in executor.map(scrape_page, selected_links):
            results.append(result)
            policy.on_progress(len(results), len(selected_links))
    content = _build_content(results)
    if not content.pages:
        raise SourceError(f"No page of {url} was read: {content.problems[0].reason}")
    return content


def _check_host(url: str, allowed_hosts: Sequence[str]) -> None:
    """A self-hosted Firecrawl may run inside the private network."""
    if is_allowed(url, allowed_hosts):
        return
    try:
        for *_, address in socket.getaddrinfo(URL(url).raw_host, None):
            check_address(str(address[0]))
    except (OSError, UnicodeError, PrivateAddressError) as error:
        raise SourceError(f"Cannot read {url}: {error}.") from None


def _get_page_path(url: str, scope: Scope) -> str:
    path = scope.get_path(resolve_url(scope.prefix, url))
    # A site with hash routing has one URL path for all of its pages.
    route = url.partition("#")[2].lstrip("!")
    return f"{path}{route}".removeprefix("index/").strip("/") or "index" if route.startswith("/") else path


def _build_page(document: Any, scope: Scope) -> Page | Problem:
    metadata = document.metadata_typed
    url = metadata.source_url or metadata.url or scope.prefix
    path, status = _get_page_path(url, scope), metadata.status_code or 200
    if status >= 400:
        return Problem("skipped" if status in (404, 410) else "failed", path, f"the server answered {status}")
    if not (document.markdown or "").strip():
        return Problem("failed", path, "Firecrawl found no text in it")
    keywords = metadata.keywords.split(",") if isinstance(metadata.keywords, str) else metadata.keywords or ()
    heading, declared_title = find_first_heading(document.markdown), metadata.title or ""
    return Page(
        path,
        heading if heading and not declared_title.startswith(SKIPPED_TITLES) else declared_title or path,
        document.markdown,
        url,
        description=metadata.description or "",
        keywords=tuple(filter(None, map(str.strip, keywords))),
        language=metadata.language or "",
    )


def _build_content(results: list[Page | Problem]) -> SourceContent:
    pages = {result.path: result for result in results if isinstance(result, Page)}
    problems = [result for result in results if isinstance(result, Problem) and result.path not in pages]
    return SourceContent(pages=list(pages.values()), problems=problems)
