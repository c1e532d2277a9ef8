"""Commands that serve a lab, or export a server for it."""

from collections.abc import Callable
from typing import Any

import click

from docmcp_lab.cli.app import (
    json_option,
    load_settings,
    main,
    open_lab,
    pipeline_option,
    print_result,
    set_option,
)
from docmcp_lab.serving.sdk_import import import_mcp_sdk


def _make_tool_option[Command: Callable[..., Any]](default: str) -> Callable[[Command], Command]:
    text = f"A tool to list, or 'all'; repeatable. Default: {default}."
    return click.option("--tool", "tools", multiple=True, metavar="NAME", help=text)


def _parse_optional_pipeline(expression: str | None) -> Any:
    if not expression:
        return None
    from docmcp_lab.cli.expressions import parse_pipeline

    return parse_pipeline(expression)


@main.command("serve")
@click.option("--http", is_flag=True, help="Streamable HTTP at /mcp instead of stdio.")
@click.option("--host", help="Default: 127.0.0.1. Any but a loopback address needs DOCMCP_TOKEN.")
@click.option("--port", metavar="N", help="Default: 8765.")
@click.option("--allowed-hosts", metavar="NAMES", help="Further names by which clients reach the server.")
@click.option("--log-searches", is_flag=True, default=None, help="Keep searches in the lab, for labelling.")
@_make_tool_option("all")
@pipeline_option
def serve_lab(http: bool, tools: tuple[str, ...], pipeline: str | None, **options: Any) -> None:
    """Serve the lab over MCP. It sees finished syncs, and edits to local files, without a restart."""
    import_mcp_sdk(http=http)
    from docmcp_lab.serving.server import DocsServer

    settings = load_settings(**options)
    DocsServer(settings, tools=tools or "all", pipeline=_parse_optional_pipeline(pipeline)).serve(http=http)


@main.command("export")
@click.argument("directory", metavar="DIR")
@set_option
@pipeline_option
@click.option("--queries", metavar="FILE", help="Replay these. Default: queries made from the pages.")
@_make_tool_option("search_docs, read_doc and list_docs")
@click.option("--name", help="The server's name. Default: made from the sets' names.")
@click.option(
    "--semantic/--no-semantic", default=None, help="Whether to serve mode=semantic, with its model."
)
@click.option("--containers/--no-containers", default=None, help="Also write Dockerfiles and Compose files.")
@click.option("--file", "files", multiple=True, metavar="PATH", help="A stage's data file; repeatable.")
@click.option("--reset", is_flag=True, help="Discard the options of the earlier export in DIR.")
@json_option
def export_server(directory: str, pipeline: str | None, as_json: bool, **arguments: Any) -> None:
    """Write a stand-alone MCP server to DIR, and check that it ranks as the lab does.

    An omitted option keeps its value from the earlier export in DIR.
    """
    arguments["set"] = arguments.pop("sets")
    options = {name: value for name, value in arguments.items() if value != ()}
    print_result(as_json, open_lab().export(directory, _parse_optional_pipeline(pipeline), **options))
