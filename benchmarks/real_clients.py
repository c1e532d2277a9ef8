"""Checks an export in an environment of its own, and against third-party MCP clients.

    python benchmarks/real_clients.py LAB QUERIES WORK

WORK is a directory outside the checkout. The export, a virtual environment with only its requirements,
and Claude Code, the MCP Inspector and the conformance suite from npm are put there. Servers use loopback.
It needs Linux, whose `unshare` disables the network for the export while its rankings are checked.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from docmcp_lab import Lab
from docmcp_lab.core.text.tokens import count_tokens
from docmcp_lab.deploy.installation import build_live_command
from docmcp_lab.deploy.mcp_client import call_tools, get_result_text
from docmcp_lab.evaluation.queries.files import load_queries
from docmcp_lab.serving.tools import RANKING

NPM_PACKAGES = (
    "node@26",
    "@anthropic-ai/claude-code",
    "@modelcontextprotocol/inspector@2.19.0",
    "@modelcontextprotocol/conformance@0.1.16",
)
SCENARIOS = (
    *("server-initialize", "ping", "tools-list"),
    *("resources-list", "prompts-list", "dns-rebinding-protection"),
)
failures: list[str] = []


def report_check(check: str, passed: bool, detail: str = "") -> None:
    print(f"{'ok' if passed else 'FAILED'}: {check}", "" if passed else detail[-1500:], flush=True)
    failures.extend([] if passed else [check])


def check_rankings(lab: Lab, queries: list[str], export: Path, python: Path) -> None:
    installed = {path.name for path in python.parents[1].glob("**/site-packages/*")}
    report_check(
        "its environment has no torch, pandas or lab", not installed & {"torch", "pandas", "docmcp_lab"}
    )
    command = ["unshare", "--map-root-user", "--net", str(python), str(export / "server.py")]
    calls = [("search_docs", {"query": query} | extra) for extra in ({"limit": 50}, {}) for query in queries]
    missing_caches = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "HF_HOME"), str(export.with_name("nothing")))
    results = call_tools(command, calls, {**missing_caches, "PYTHONPATH": "", "DOCMCP_MODEL_WAIT": "600"})
    identical_count = sum(
        result.meta[RANKING] == {"pages": [hit.page_id for hit in lab.search(query, 50)], "fallbacks": []}
        for query, result in zip(queries, results, strict=False)
    )
    report_check(
        f"offline, {identical_count} of {len(queries)} queries have the lab's top 50",
        identical_count == len(queries),
    )
    longest = max(count_tokens(get_result_text(result)) for result in results[len(queries) :])
    report_check(f"the longest default reply has {longest} tokens", longest < 1200)


@contextmanager
def start_http_server(command: list[str], env: dict[str, str]) -> Iterator[str]:
    command = [*command, "--http", "--port", "0"]
    with subprocess.Popen(command, env=os.environ | env, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://\S+", server.stderr.readline())[0]
        finally:
            server.kill()


class Site(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200 if self.path == "/" else 404)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(
            b"<title>Kites</title><main><h1>Kites</h1><p>Launch a kite into the wind.</p></main>"
        )

    def log_message(self, *_: object) -> None:
        pass


def check_clients(lab: Lab, query: str, exported: list[str], bin_directory: Path, home: str) -> None:
    opt_out_variables = (
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
        "DISABLE_TELEMETRY",
        "DISABLE_AUTOUPDATER",
    )
    env = {
        "PATH": f"{bin_directory}{os.pathsep}{os.defpath}",
        "HOME": home,
        "CLAUDE_CONFIG_DIR": f"{home}/claude",
    }

    def run_program(program: str, *arguments: str) -> tuple[bool, str]:
        process = subprocess.run(
            [bin_directory / program, *arguments],
            env=env | dict.fromkeys(opt_out_variables, "1"),
            cwd=home,
            capture_output=True,
            text=True,
        )
        return (
            process.returncode == 0,
            process.stdout if process.returncode == 0 else process.stdout + process.stderr,
        )

    live, token = build_live_command(lab.engine.settings.lab), os.urandom(16).hex()
    with start_http_server(exported, {"DOCMCP_TOKEN": token}) as url:
        run_program("claude", "mcp", "add", "export-stdio", "--", *exported)
        run_program("claude", "mcp", "add", "live-stdio", "--", *live)
        header = f"Authorization: Bearer {token}"
        run_program("claude", "mcp", "add", "--transport", "http", "export-http", url, "--header", header)
        _, listing = run_program("claude", "mcp", "list")
    for name in ("export-stdio", "live-stdio", "export-http"):
        report_check(
            f"Claude Code connects to {name}", bool(re.search(f"{name}: .*✔ Connected", listing)), listing
        )

    page = lab.search(query)[0].page_id
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Site) as site,
        start_http_server(live, {"DOCMCP_DISCOVERY_HOSTS": "127.0.0.1"}) as url,
    ):
        threading.Thread(target=site.serve_forever, daemon=True).start()
        arguments = {
            "search_docs": [f"query={query}"],
            "read_doc": [f"path={page}"],
            "get_toc": [f"set={page.partition('/')[0]}"],
            "render_topic_ui": [f"path={page}"],
            "find_relevant_doc_pages": [f"root_url=http://127.0.0.1:{site.server_port}/", "query=kite"],
        }
        inspector = ("mcp-inspector", "--cli", url, "--transport", "http", "--method")
        tools = json.loads(run_program(*inspector, "tools/list")[1])["tools"]
        size = len(json.dumps(tools, separators=(",", ":")))
        report_check(f"{len(tools)} tools take {size} characters", size < 6000)
        for name in (tool["name"] for tool in tools):
            tool_arguments = [
                word for argument in arguments.get(name, ()) for word in ("--tool-arg", argument)
            ]
            passed, output = run_program(*inspector, "tools/call", "--tool-name", name, *tool_arguments)
            report_check(
                f"the Inspector calls {name}", passed and not json.loads(output).get("isError"), output
            )
        for scenario in SCENARIOS:
            report_check(
                f"conformance: {scenario}",
                *run_program("conformance", "server", "--url", url, "--scenario", scenario),
            )
        site.shutdown()


def main(lab_directory: str, queries_file: str, work_directory: str) -> None:
    work, queries = Path(work_directory).resolve(), [query.text for query in load_queries(queries_file)]
    with tempfile.TemporaryDirectory() as temporary_directory:
        lab = Lab(shutil.copytree(lab_directory, Path(temporary_directory, "lab")))
        exported = lab.export(Path(temporary_directory, "export"), queries=queries_file)
        print(f"{exported.disk_bytes / 1e6:.0f} MB; {exported.check}", flush=True)
        shutil.rmtree(work / "export", ignore_errors=True)
        work.mkdir(parents=True, exist_ok=True)
        export = shutil.move(exported.folder, work / "export")
        python = work / "venv" / "bin" / "python"
        subprocess.run([sys.executable, "-m", "venv", "--clear", work / "venv"], check=True)
        pip = [python, "-m", "pip", "install", "-q"]
        subprocess.run([*pip, "-r", export / "requirements.txt"], check=True)
        bin_directory = work / "npm" / "node_modules" / ".bin"
        if not bin_directory.is_dir():
            subprocess.run(["npm", "install", "--prefix", work / "npm", *NPM_PACKAGES], check=True)
        check_rankings(lab, queries, export, python)
        check_clients(
            lab, queries[0], [str(python), str(export / "server.py")], bin_directory, temporary_directory
        )
    sys.exit(bool(failures))


if __name__ == "__main__":
    main(*sys.argv[1:])
