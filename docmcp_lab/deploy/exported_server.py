"""An MCP server for documentation, exported by docmcp-lab. Its directory is relocatable.

uv venv --python 3.14 && uv pip install --compile-bytecode -r requirements.txt
.venv/bin/python server.py           # stdio, for a client that starts it
.venv/bin/python server.py --http    # Streamable HTTP at http://127.0.0.1:8765/mcp
"""

import argparse
import os
import sys
from pathlib import Path

NAME: str = "docs"
TOOLS: list[str] = ["search_docs", "read_doc", "list_docs"]
DEVICE: str | None = "cpu"
EXPORT_DIRECTORY = Path(__file__).resolve().parent


def main() -> None:
    if sys.version_info[:2] != (3, 14):
        sys.exit(f"Error: this server requires Python 3.14, not {sys.version.split()[0]}.")
    parser = argparse.ArgumentParser(description=f"The MCP server {NAME}.")
    parser.add_argument("--http", action="store_true", help="serve Streamable HTTP instead of stdio")
    parser.add_argument("--host", help="a non-loopback address requires DOCMCP_TOKEN")
    parser.add_argument("--port")
    parser.add_argument("--allowed-hosts", help="additional host names of this server")
    parser.add_argument("--device", default=DEVICE, help="auto, cpu or cuda")
    options = vars(parser.parse_args())
    http = options.pop("http")

    # Use the bundled runtime instead of any installed docmcp_lab.
    sys.path.insert(0, str(EXPORT_DIRECTORY / "runtime"))
    os.chdir(EXPORT_DIRECTORY)
    from docmcp_lab.core.process import raise_gc_threshold
    from docmcp_lab.serving.sdk_import import import_mcp_sdk

    raise_gc_threshold()
    import_mcp_sdk(http=http)
    from docmcp_lab.core.errors import DocmcpError
    from docmcp_lab.core.settings import Settings
    from docmcp_lab.serving.server import DocsServer

    try:
        settings = Settings.load(
            EXPORT_DIRECTORY, exported=True, models=EXPORT_DIRECTORY / "models", **options
        )
        DocsServer(settings, name=NAME, tools=TOOLS, frozen=True).serve(http=http)
    except DocmcpError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
