"""Calls a server through a real MCP client, in a subprocess with a temporary working directory."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import anyio
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.types import CallToolResult, TextContent

from docmcp_lab.core.errors import ExportError
from docmcp_lab.core.progress import track_progress

ToolCall = tuple[str, dict[str, Any]]
_TIMEOUT_SECONDS = 600


def call_tools(
    command: Sequence[str], calls: Sequence[ToolCall], env: Mapping[str, str]
) -> list[CallToolResult]:
    """Start `command` with `env` added, and make `calls` in order. Safe inside a running event loop."""
    inherited_env = {
        name: value for name, value in os.environ.items() if not name.startswith(("DOCMCP_", "RAG_"))
    }
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as working_directory,
        # A notebook's stderr has no file descriptor that a subprocess could inherit.
        tempfile.TemporaryFile("w+", errors="replace") as stderr_file,
    ):
        server = StdioServerParameters(
            command=command[0], args=list(command[1:]), env={**inherited_env, **env}, cwd=working_directory
        )

        async def run_session() -> list[CallToolResult]:
            async with Client(
                stdio_client(server, stderr_file), read_timeout_seconds=_TIMEOUT_SECONDS
            ) as client:
                return [
                    await client.call_tool(*call)
                    for call in track_progress(calls, "Calling the server", unit="calls")
                ]

        try:
            with ThreadPoolExecutor(1) as executor:
                results = executor.submit(anyio.run, run_session).result()
        except Exception as error:
            stderr_file.seek(0)
            cause = stderr_file.read().strip()[-1500:] or repr(error)
            raise ExportError(f"The server did not respond. Its stderr:\n{cause}") from error
        for (tool, arguments), result in zip(calls, results, strict=True):
            if result.is_error:
                stderr_file.seek(0)
                detail = f"{get_result_text(result)}\n{stderr_file.read().strip()[-1500:]}".rstrip()
                raise ExportError(f"The server failed on {tool}({arguments}): {detail}")
    return results


def get_result_text(result: CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if isinstance(block, TextContent))
