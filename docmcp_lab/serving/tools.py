"""The tools, resource and prompt for the indexed documentation. Their docstrings are what a model reads."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated
from urllib.parse import unquote

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ResourceNotFoundError
from mcp.types import CallToolResult, TextContent, ToolAnnotations
from pydantic import Field

from docmcp_lab.core.errors import NotFoundError
from docmcp_lab.core.records import Page
from docmcp_lab.core.storage.lookup import find_page
from docmcp_lab.core.storage.search_log import SearchLog
from docmcp_lab.core.text.tokens import count_tokens, truncate_text
from docmcp_lab.retrieval.query import DEFAULT_REPLY_TOKENS, REPLY_PAGES, Filters, Query
from docmcp_lab.serving import listing
from docmcp_lab.serving.links import PAGE_URI, resolve_page_name, rewrite_links
from docmcp_lab.serving.reading import format_page_reply
from docmcp_lab.serving.searcher import Mode, Searcher

if TYPE_CHECKING:
    from docmcp_lab.retrieval.hits import Hits

# The key in a search result's `_meta` for programs: the hits' "pages" and any "fallbacks".
RANKING = "docmcp/ranking"
MAX_HITS = 50
# Claude Code moves a result of over 50,000 characters into a file.
MAX_REPLY_TOKENS = 14_000
_TOKENS_PER_HIT = 140
_PAGE_QUERY_TOKENS = 1500

Offset = Annotated[int, Field(ge=0)]


def register_tools(
    server: MCPServer, searcher: Searcher, found_page: Callable[[str], Page | None] | None
) -> None:
    """`found_page` looks among pages that were discovered, not indexed."""
    store = searcher.store
    log = SearchLog(searcher.settings.lab, enabled=searcher.settings.log_searches)
    tool = server.tool(
        annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False), structured_output=False
    )

    @tool
    def search_docs(
        query: str,
        also: Annotated[
            list[str],
            Field(description="Give two: likely keywords or API names, and a guessed sentence"),
        ] = [],  # noqa: B006
        limit: Annotated[int, Field(ge=1, le=MAX_HITS)] = REPLY_PAGES,
        mode: Annotated[
            Mode, Field(description="hybrid is usually best; keyword needs the words")
        ] = "hybrid",
        set: Annotated[str, Field(description="Only this documentation set")] = "",
        path: Annotated[str, Field(description="Only page ids or paths with this prefix")] = "",
        lang: Annotated[str, Field(description="Only this language, such as en")] = "",
        include_deprioritized: Annotated[bool, Field(description="Also outdated pages")] = False,
        max_tokens: Annotated[int, Field(ge=0, le=20_000, description="Reply size; 0 is automatic")] = 0,
    ) -> CallToolResult:
        """Search the documentation by question, identifier or error message. Gives the best passages by page.

        Always fill `also`: guessing the docs' own words finds the answer far more often.
        For query="stop a job", also=["cancel abort job.cancel", "Call cancel() to stop a running job."].
        "…" marks omitted text. For more, give read_doc a page's id, with a section or a query.
        """
        budget = min(max_tokens or max(_TOKENS_PER_HIT * limit, DEFAULT_REPLY_TOKENS), MAX_REPLY_TOKENS)
        filtered_query = Query(query, tuple(also), Filters(path, lang, include_deprioritized))
        hits = searcher.search(filtered_query, limit, mode=mode, set_name=set, max_tokens=budget)
        text = (
            hits.to_markdown()
            if hits
            else _format_empty_reply(hits, {"set": set, "path": path, "lang": lang})
        )
        pages = [hit.page_id for hit in hits]
        log.record_search(query, pages)
        result = CallToolResult(content=[TextContent(type="text", text=text)])
        result.meta = {RANKING: {"pages": pages, "fallbacks": list(hits.fallbacks)}}
        return result

    @tool
    def read_doc(
        path: Annotated[str, Field(description="A page's id, URL or path")],
        section: Annotated[str, Field(description="Only this heading or anchor")] = "",
        part: Annotated[int, Field(ge=1)] = 1,
        query: Annotated[str, Field(description="Only a long page's passages about this")] = "",
    ) -> str:
        """Read a page's Markdown. A long page comes in parts, with an outline. Its links are ids to read."""
        name = unquote(path.removeprefix(PAGE_URI)) if path.startswith(PAGE_URI) else path.strip()
        try:
            page, is_indexed = resolve_page_name(store, name), True
            log.record_read(page.id)
        except NotFoundError:
            if not found_page or not (discovered_page := found_page(name)):
                raise
            page, is_indexed = discovered_page, False
        if query.strip() and is_indexed and not section and count_tokens(page.markdown) > _PAGE_QUERY_TOKENS:
            page_query = Query(query, filters=Filters(page_id=page.id))
            hits = searcher.search(
                page_query, 1, set_name=page.set, max_tokens=_PAGE_QUERY_TOKENS, delegate=False
            )
            if hits:
                return hits.to_markdown()
        anchor = "" if "#" in page.id + page.url else unquote(name.partition("#")[2])
        reply = format_page_reply(page, section=section, part=part, anchor=anchor)
        return rewrite_links(reply, page, store)

    @tool
    def list_docs(
        set: str = "",
        path: Annotated[str, Field(description="Only page ids or paths with this prefix")] = "",
        offset: Offset = 0,
        limit: Annotated[int, Field(ge=1, le=1000)] = 100,
    ) -> str:
        """List pages' ids and titles. To find an answer, use search_docs."""
        return listing.list_pages(store, set, path, offset, limit)

    @tool
    def list_documentation_sets(offset: Offset = 0) -> str:
        """List the documentation sets, with their subject, language, version and date of last sync."""
        return listing.describe_sets(store, offset)

    @tool
    def get_toc(set: str = "", depth: Annotated[int, Field(ge=1, le=20)] = 2, offset: Offset = 0) -> str:
        """Show a set's table of contents, with page ids."""
        return listing.format_toc(store, set, depth, offset)

    @server.resource(PAGE_URI + "{+id}", name="page", mime_type="text/markdown")
    def page(id: str) -> str:
        """A page's whole Markdown, by its id."""
        try:
            return find_page(store, id).markdown
        except NotFoundError as error:
            raise ResourceNotFoundError(str(error)) from None

    @server.prompt(name="use-docs-first")
    def use_docs_first(task: str = "") -> str:
        """Consult the indexed documentation before answering."""
        return listing.build_task_prompt(store.list_sets(), task)


def _format_empty_reply(hits: Hits, filters: Mapping[str, str]) -> str:
    """Finding nothing behind a filter says nothing about what the documentation covers."""
    active_filters = " and ".join(
        f"{name}={truncate_text(value, 200)!r}" for name, value in filters.items() if value
    )
    notes = [
        f"Note: {truncate_text(note, 400)}" for note in (hits.fallbacks if active_filters else hits.notes)
    ]
    remedy = f" with {active_filters}. Try without." if active_filters else ". Try other words."
    return "\n\n".join((*notes, f"No page found{remedy}"))
