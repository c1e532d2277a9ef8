"""The tool `render_topic_ui` and the view that shows its result."""

from pathlib import Path
from typing import Literal

from mcp.server.apps import Apps, client_supports_apps
from mcp.server.mcpserver import Context
from mcp.types import CallToolResult, TextContent, ToolAnnotations

from docmcp_lab.core.storage.lookup import find_page
from docmcp_lab.core.storage.store_reader import StoreReader
from docmcp_lab.serving.reading import format_page_reply

VIEW_URI = "ui://docmcp/topic.html"
# The result's `_meta` key. Hosts pass `_meta` to the view but not to the model.
VIEW_DATA = "docmcp/topic"


def create_topic_view(store: StoreReader, default_theme: str = "auto") -> Apps:
    """Return the server extension with the tool and its view. The theme "auto" follows the client's."""
    apps = Apps()

    @apps.tool(
        resource_uri=VIEW_URI,
        annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False),
        structured_output=False,
    )
    def render_topic_ui(
        path: str, ctx: Context, theme: Literal["default", "light", "dark"] = "default"
    ) -> CallToolResult:
        """Show the user a page (id, path or URL) as an interactive view. To read it, use read_doc."""
        with store.begin_read():
            page = find_page(store, path.strip())
            result = CallToolResult(content=[TextContent(type="text", text=format_page_reply(page))])
            # Stateless HTTP does not retain an older client's capabilities.
            if ctx.client_capabilities is None or client_supports_apps(ctx):
                from docmcp_lab.serving.topic_view.topic import build_topic

                effective_theme = default_theme if theme == "default" else theme
                result.meta = {VIEW_DATA: build_topic(store, page) | {"theme": effective_theme}}
        return result

    apps.add_html_resource(VIEW_URI, _build_view_html(), name="topic-view", prefers_border=True)
    return apps


def _build_view_html() -> str:
    html, css, script = (
        Path(__file__).with_name(f"view.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js")
    )
    return html.replace("/* view.css */", css).replace("/* view.js */", script)
