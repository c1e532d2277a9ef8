"""The tool `find_relevant_doc_pages`, for sites that are not indexed."""

import threading
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Annotated

import anyio
from anyio.lowlevel import current_token
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ToolAnnotations
from pydantic import Field

from docmcp_lab.core.records import Page

if TYPE_CHECKING:
    from docmcp_lab.serving.discovery.cache import DiscoveryCache, Findings
    from docmcp_lab.serving.searcher import Searcher


class _CrawlCancelledError(Exception):
    """Raised from the progress callback, which ends the crawl."""


def register_discovery(server: MCPServer, searcher: Searcher) -> Callable[[str], Page | None]:
    """Return the function with which `read_doc` looks up a discovered page by URL or id."""

    @cache
    def get_cache() -> DiscoveryCache:
        from docmcp_lab.serving.discovery.cache import DiscoveryCache

        return DiscoveryCache(searcher)

    @server.tool(
        annotations=ToolAnnotations(read_only_hint=True, open_world_hint=True), structured_output=False
    )
    async def find_relevant_doc_pages(
        root_url: str,
        query: str,
        ctx: Context,
        max_pages_to_discover: Annotated[int, Field(ge=1, le=50)] = 20,
    ) -> str:
        """Crawl a docs site that is not indexed here for pages about a query. Read them with read_doc."""
        loop_token, reported_count, request_ended = current_token(), 0, threading.Event()
        # One step for each page, and one for ranking.
        step_count = max_pages_to_discover + 1

        def report_progress(page_count: int, _: int) -> None:
            nonlocal reported_count
            if request_ended.is_set():
                raise _CrawlCancelledError
            if reported_count < page_count < step_count:
                reported_count = page_count
                anyio.from_thread.run(
                    ctx.report_progress, page_count, step_count, "Reading pages", token=loop_token
                )

        await ctx.report_progress(0, step_count, "Looking for pages")
        try:
            findings = await anyio.to_thread.run_sync(
                lambda: get_cache().search(root_url, query, max_pages_to_discover, report_progress),
                abandon_on_cancel=True,
            )
        finally:
            request_ended.set()
        await ctx.report_progress(step_count, step_count, "Ranked")
        return _format_reply(findings)

    return lambda name: get_cache().lookup(name)


def _format_reply(findings: Findings) -> str:
    origin = f"from the cache, first read at {findings.read_at}" if findings.cached else "crawled just now"
    lines = [f"Ranked {findings.pages} page{'s' * (findings.pages != 1)} ({origin}).", *findings.notes, ""]
    for rank, hit in enumerate(findings.hits, 1):
        lines += [f"{rank}. {hit.title[:200]}", f"   {hit.url or hit.page_id}"]
        lines += [f"   > {' '.join(hit.snippet.split())}"] if hit.snippet else []
    advice = "Pass an address to read_doc." if findings.hits else "Try other words or a deeper root_url."
    return "\n".join([*lines, *([""] if findings.hits else []), advice])
