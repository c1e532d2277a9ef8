"""Validates the arguments of requests, with errors that a model can act on."""

from collections.abc import Collection, Mapping
from typing import Any

from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.exceptions import MCPError
from mcp.types import INVALID_PARAMS
from pydantic import ValidationError

from docmcp_lab.core.errors import suggest_names


def normalize_arguments(tool: str, arguments: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Treat null as omitted. Reject arguments outside `names`, which the SDK would silently ignore."""
    values = {name: value for name, value in arguments.items() if value is not None}
    if unknown_name := next((name[:100] for name in values if name not in names), None):
        remedy = f"Its arguments are {', '.join(names)}." if names else "It takes none."
        raise ToolError(
            f"{tool} has no argument {unknown_name!r}. {remedy}{suggest_names(unknown_name, names)}"
        )
    return values


async def reject_cursor(ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
    """Middleware. Every list fits on one page, so no cursor is valid."""
    if ctx.method.endswith("/list") and (ctx.params or {}).get("cursor"):
        raise MCPError(INVALID_PARAMS, f"Invalid cursor: {ctx.method} has only one page.")
    return await call_next(ctx)


def format_validation_error(error: ValidationError) -> str:
    """Omit pydantic's type names and links."""
    messages = ((".".join(map(str, detail["loc"])), detail["msg"]) for detail in error.errors())
    return "; ".join(f"{location or 'body'}: {message}" for location, message in messages)
