"""The MCP server, for both a live lab and an export."""

import logging
import os
import sys
import threading
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from mcp.shared.exceptions import MCPError
from mcp.types import INVALID_PARAMS, Tool
from pydantic import ValidationError

from docmcp_lab.core.errors import DocmcpError, InputError, suggest_names
from docmcp_lab.core.settings import Settings
from docmcp_lab.core.version import __version__
from docmcp_lab.serving.arguments import format_validation_error, normalize_arguments, reject_cursor
from docmcp_lab.serving.listing import build_instructions
from docmcp_lab.serving.searcher import Searcher, describe_import_error
from docmcp_lab.serving.tools import register_tools

if TYPE_CHECKING:
    from docmcp_lab.retrieval.pipeline import Pipeline

BASIC_TOOLS = ("search_docs", "read_doc", "list_docs")
TOPIC_VIEW, DISCOVERY = "render_topic_ui", "find_relevant_doc_pages"
# Most useful first.
_TOOL_TITLES = {
    "search_docs": "Search docs",
    "read_doc": "Read a page",
    "list_docs": "List pages",
    "list_documentation_sets": "List doc sets",
    "get_toc": "Table of contents",
    TOPIC_VIEW: "Show a page",
    DISCOVERY: "Search a website",
}
ALL_TOOLS = tuple(_TOOL_TITLES)
# Imported only if the tool is enabled, so that an export can omit the package.
OPTIONAL_TOOL_PACKAGES = {
    TOPIC_VIEW: "docmcp_lab.serving.topic_view",
    DISCOVERY: "docmcp_lab.serving.discovery",
}

# Loading a model holds the GIL, so it is delayed until the handshake has been answered.
_WARM_UP_DELAY_SECONDS = 0.05


def validate_tools(tools: str | Collection[str]) -> tuple[str, ...]:
    """Return `tools` in the order of `ALL_TOOLS`. "all" selects every tool."""
    names = {tools} if isinstance(tools, str) else set(tools)
    for name in names - {"all", *ALL_TOOLS}:
        raise InputError(
            f"There is no tool {name!r}. Use 'all' or {', '.join(ALL_TOOLS)}.{suggest_names(name, ALL_TOOLS)}"
        )
    return tuple(name for name in ALL_TOOLS if names & {name, "all"})


class DocsServer(MCPServer):
    """Serves the export in `settings.lab` if `frozen`; otherwise serves the lab and watches its sources."""

    def __init__(
        self,
        settings: Settings,
        *,
        name: str = "docmcp",
        tools: str | Collection[str] = "all",
        frozen: bool = False,
        pipeline: Pipeline | None = None,
    ) -> None:
        tools = validate_tools(tools)
        if frozen:
            self.searcher = Searcher(settings)
        else:
            from docmcp_lab.serving.lab_searcher import LabSearcher

            self.searcher = LabSearcher(settings, pipeline)
        extensions = []
        if TOPIC_VIEW in tools:
            from docmcp_lab.serving.topic_view.tool import create_topic_view

            extensions.append(create_topic_view(self.searcher.store, settings.theme))
        super().__init__(
            name,
            instructions=build_instructions(self.searcher.store.list_sets()),
            version=__version__,
            extensions=extensions,
            lifespan=self._run_background_thread,
            # The SDK would import rich to configure logging, which slows the start and wraps tracebacks.
            log_level=None,
            # The lists of tools, prompts and resources never change.
            subscriptions=False,
            middleware=[reject_cursor],
        )
        find_discovered_page = None
        if DISCOVERY in tools:
            from docmcp_lab.serving.discovery.tool import register_discovery

            find_discovered_page = register_discovery(self, self.searcher)
        register_tools(self, self.searcher, find_discovered_page)
        for disabled_tool in set(ALL_TOOLS) - {*tools, *OPTIONAL_TOOL_PACKAGES}:
            self.remove_tool(disabled_tool)

    async def list_tools(self) -> list[Tool]:
        tools = sorted(await super().list_tools(), key=lambda tool: ALL_TOOLS.index(tool.name))
        return [tool.model_copy(update={"title": _TOOL_TITLES[tool.name]}) for tool in tools]

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> Any:
        """Convert errors to ToolError, the only exception whose message the SDK sends to the client."""
        if (schema := self._tool_input_schema(name)) is None:
            tool_names = ", ".join(tool.name for tool in await self.list_tools())
            raise MCPError(INVALID_PARAMS, f"There is no tool {name[:100]!r}. Use {tool_names}.")
        arguments = normalize_arguments(name, arguments, schema["properties"])
        try:
            return await super().call_tool(name, arguments, context)
        except ToolError as error:
            cause = error.__cause__
            if isinstance(cause, ValidationError):
                raise ToolError(format_validation_error(cause)) from None
            if isinstance(cause, DocmcpError):
                raise ToolError(str(cause)) from None
            if isinstance(cause, ImportError):
                raise ToolError(describe_import_error(cause)) from None
            raise UnexpectedToolError(f"{name} failed: {type(cause).__name__}: {cause}"[:1000]) from cause

    def serve(self, *, http: bool = False) -> NoReturn:
        """Serve over stdio or Streamable HTTP until stopped, then exit the process."""
        logging.basicConfig(format="%(message)s")
        with suppress(KeyboardInterrupt):
            if http:
                from docmcp_lab.serving.http import serve_http

                serve_http(self, self.searcher)
            else:
                self.run()
        sys.stderr.flush()
        # A thread that is still loading a model can crash an orderly shutdown of the interpreter.
        os._exit(0)

    @asynccontextmanager
    async def _run_background_thread(self, _: MCPServer) -> AsyncIterator[None]:
        stopped = threading.Event()

        def warm_up_and_watch() -> None:
            if not stopped.wait(_WARM_UP_DELAY_SECONDS):
                self.searcher.warm_up()
                if not self.searcher.frozen:
                    from docmcp_lab.indexing.watch import watch_local_sources

                    watch_local_sources(self.searcher.store, self.searcher.settings, stopped)

        threading.Thread(target=warm_up_and_watch, daemon=True).start()
        try:
            yield
        finally:
            stopped.set()
