"""Any MCP documentation server, called over stdio as an agent calls it."""

import json
import os
import shlex
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.progress import track_progress
from docmcp_lab.core.storage.store import Store
from docmcp_lab.core.validation import validate_range
from docmcp_lab.evaluation.queries.query_set import LabelledQuery
from docmcp_lab.evaluation.systems.base import ExternalSystem, ExternalSystemError, SystemOutput
from docmcp_lab.evaluation.systems.mentions import create_page_resolver, find_named_pages

_MAX_STDERR_CHARACTERS = 400


def mcp_server(
    command: str | Sequence[str | os.PathLike[str]],
    tool: str = "search_docs",
    *,
    arguments: Mapping[str, Any] | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float = 60,
    pages: Callable[[str], Iterable[str]] | None = None,
) -> ExternalSystem:
    """Start `command` with `env` added, and call `tool` with each query and the constant `arguments`.

    `timeout` bounds the start and each call, in seconds. `pages(reply)` returns the ids, paths or URLs of
    a reply's results, for a server whose replies are not recognized.
    """
    parts = shlex.split(command) if isinstance(command, str) else list(map(str, command))
    if not parts:
        raise InputError('command is empty. Give one such as ["gnosis-mcp", "serve"].')
    validate_range("timeout", timeout, 0.01, 86_400)
    return _McpServer(parts, tool, arguments or {}, env or {}, timeout, pages)


@dataclass(frozen=True, repr=False)
class _McpServer(ExternalSystem):
    command: Sequence[str]
    tool: str
    arguments: Mapping[str, Any]
    env: Mapping[str, str]
    timeout: float
    pages: Callable[[str], Iterable[str]] | None

    def __repr__(self) -> str:
        """Reports store this, so it omits `env`, which may hold keys."""
        arguments = f", arguments={self.arguments!r}" if self.arguments else ""
        return f"mcp_server({self.command!r}, tool={self.tool!r}{arguments})"

    def run_queries(
        self, queries: Sequence[LabelledQuery], store: Store, sets: Sequence[str], budgets: Sequence[int]
    ) -> SystemOutput:
        # A notebook's stderr has no file descriptor that a subprocess could inherit.
        with tempfile.TemporaryFile("w+", errors="replace") as stderr_file:
            try:
                replies, seconds = self._run_session(queries, budgets, stderr_file)
            except Exception as error:
                stderr_file.seek(0)
                stderr = " ".join(stderr_file.read().split())[-_MAX_STDERR_CHARACTERS:]
                detail = f" Its stderr ends: {stderr}" if stderr else ""
                raise ExternalSystemError(self._describe_error(error) + detail) from error
        resolve_page = create_page_resolver(store, sets)
        full_replies = replies[budgets[-1]]
        if self.pages:
            run = [[resolve_page(name) or name for name in self.pages(reply)] for reply in full_replies]
        else:
            run = [find_named_pages(reply, resolve_page) for reply in full_replies]
        notes = []
        if any(query.held_out for query in queries):
            notes.append("it can search the text that the queries hold out, which inflates its scores")
        # Pages in only a few replies are chance mentions, not a list of results.
        has_ranking = self.pages or 4 * sum(map(bool, run)) >= len(run)
        return SystemOutput(run if has_ranking else None, replies, seconds, notes)

    def _run_session(
        self, queries: Sequence[LabelledQuery], budgets: Sequence[int], stderr_file: IO[str]
    ) -> tuple[dict[int, list[str]], list[float]]:
        from anyio.from_thread import start_blocking_portal
        from mcp import Client, StdioServerParameters
        from mcp.client.stdio import stdio_client

        program, *options = self.command
        server = StdioServerParameters(command=program, args=options, env={**os.environ, **self.env})
        transport = stdio_client(server, stderr_file)  # type: ignore[arg-type]
        replies: dict[int, list[str]] = {budget: [] for budget in budgets}
        seconds = []
        # The portal has its own thread, because a notebook's thread already runs an event loop.
        with (
            start_blocking_portal() as portal,
            portal.wrap_async_context_manager(Client(transport, read_timeout_seconds=self.timeout)) as client,
        ):
            schema = self._get_schema(portal.call(client.list_tools).tools)
            takes_budget = "max_tokens" in schema["properties"] and "max_tokens" not in self.arguments

            def call_tool(query: LabelledQuery, budget: int) -> str:
                arguments = self._build_arguments(schema, query, budget)
                result = portal.call(client.call_tool, self.tool, arguments)
                if result.is_error:
                    raise ExternalSystemError(f"It failed on {query.text[:60]!r}: {_get_text(result)[:300]}")
                return _get_text(result)

            call_tool(queries[0], budgets[0])  # A warm-up, in which the server may load its model.
            for query in track_progress(queries, self.tool, unit="queries"):
                start_time = time.perf_counter()
                full_reply = call_tool(query, budgets[-1])
                seconds.append(time.perf_counter() - start_time)
                for budget in budgets:
                    is_shorter = takes_budget and budget < budgets[-1]
                    replies[budget].append(call_tool(query, budget) if is_shorter else full_reply)
        return replies, seconds

    def _get_schema(self, tools: Sequence[Any]) -> dict[str, Any]:
        schemas = {tool.name: tool.input_schema for tool in tools}
        if self.tool not in schemas:
            raise ExternalSystemError(f"It has no tool {self.tool!r}. Set tool= to one of {list(schemas)}.")
        return {"properties": {}, "required": []} | dict(schemas[self.tool])

    def _build_arguments(
        self, schema: Mapping[str, Any], query: LabelledQuery, budget: int
    ) -> dict[str, Any]:
        """The query goes in `query`, or else in the first parameter without a value, required ones first."""
        properties = schema["properties"]
        names = [name for name in (*schema["required"], *properties) if name not in self.arguments]
        query_name = "query" if "query" in properties else next(iter(names), "query")
        optional = {"max_tokens": budget, "also": list(query.also)}
        accepted = {name: value for name, value in optional.items() if value and name in properties}
        return {**accepted, **self.arguments, query_name: query.text}

    def _describe_error(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ExternalSystemError):
            return str(error)
        if isinstance(error, FileNotFoundError | PermissionError):
            return f"Cannot start {self.command[0]!r}: {error.strerror}. Check the command."
        if "timed out" in str(error).lower():
            return f"It did not reply within timeout={self.timeout:g} seconds."
        return f"The session ended with {type(error).__name__}: {error}."


def _get_text(result: Any) -> str:
    """Return the text blocks and embedded text resources, or else the structured content as JSON."""
    texts = [getattr(getattr(block, "resource", block), "text", "") for block in result.content]
    if not any(texts) and result.structured_content:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(texts)
