"""Servers through a real MCP client, and the command line."""

import os
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import psutil
from anyio.from_thread import start_blocking_portal
from context import DOCMCP, Context, run_command
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from peers import get_peer_program, get_stack_command, write_stack_input
from timing import make_timed_pass, measure_interleaved, measure_latencies, measure_seconds

from docmcp_lab.deploy.installation import build_export_command, build_live_command
from docmcp_lab.deploy.mcp_client import get_result_text
from docmcp_lab.serving.tools import RANKING

ROUND_COUNT = 15
# gnosis-mcp needs a repository with an ONNX file, and pools by mean. This one has our model's shape.
GNOSIS_MODEL = "Xenova/all-MiniLM-L6-v2"


class Server:
    def __init__(self, call: Any, process: psutil.Process) -> None:
        self._call = call
        self.process = process

    def call_tool(self, tool: str, **arguments: object) -> str:
        result = self._call(tool, arguments)
        if result.is_error or (result.meta or {}).get(RANKING, {}).get("fallbacks"):
            raise SystemExit(f"{tool}({arguments}) failed or fell back: {get_result_text(result)}")
        return get_result_text(result)

    def search(self, query: str, **filters: str) -> str:
        return self.call_tool("search_docs", query=query, limit=10, **filters)

    def get_memory_megabytes(self, kind: str = "rss") -> float:
        return getattr(self.process.memory_full_info(), kind) / 1e6


@contextmanager
def start_server(context: Context, command: list, env: dict[str, str] | None = None) -> Iterator[Server]:
    program, *arguments = map(str, command)
    parameters = StdioServerParameters(command=program, args=arguments, env=env or dict(os.environ))
    existing_children = psutil.Process().children()
    with (
        (context.directory / "server.log").open("w") as log,
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(stdio_client(parameters, log), mode="legacy")) as client,
    ):
        (process,) = set(psutil.Process().children()) - set(existing_children)
        yield Server(lambda *call: portal.call(client.call_tool, *call), process)


def prepare_gnosis(context: Context) -> dict[str, str]:
    """The environment of a gnosis-mcp that has indexed ray's pages, as Markdown, in its own chunks."""
    directory = context.directory / "gnosis"
    env = os.environ | {
        "GNOSIS_MCP_DATABASE_URL": f"sqlite:///{directory}/docs.db",
        "GNOSIS_MCP_EMBED_PROVIDER": "local",
        "GNOSIS_MCP_EMBED_MODEL": GNOSIS_MODEL,
        "GNOSIS_MCP_ACCESS_LOG": "false",
        "XDG_DATA_HOME": str(directory),
    }
    if not (directory / "ready").exists():
        pages = context.recreate_directory("gnosis/pages")
        for index, page in enumerate(context.open_lab("ray").pages()):
            (pages / f"{index}.md").write_text(page.markdown)
        run_command(get_peer_program(context, "gnosis-mcp"), "ingest", pages, "--embed", env=env)
        with start_server(context, [get_peer_program(context, "gnosis-mcp"), "serve"], env) as server:
            # No page has this word, so only vectors can return a result.
            if server.search("zqxjvw") == "[]":
                raise SystemExit("gnosis-mcp searches by keywords only. Give --python from conda-forge.")
        (directory / "ready").touch()
    return env


def measure_mcp(context: Context) -> None:
    lab, queries = context.open_lab("ray"), context.load_query_texts("ray")
    write_stack_input(context, lab)
    export = build_export_command(lab.export(context.recreate_directory("export")).folder)
    servers = {
        "export": (export, None),
        "live": (build_live_command(lab.engine.settings.lab), None),
        "best stack": (get_stack_command(context, "serve"), None),
        "gnosis-mcp": ([get_peer_program(context, "gnosis-mcp"), "serve"], prepare_gnosis(context)),
    }
    startup_seconds = {name: [] for name in servers}
    for round_index in range(ROUND_COUNT):
        for name, (command, env) in servers.items():
            started = time.perf_counter()
            with start_server(context, command, env) as server:
                server.search(queries[round_index])
                startup_seconds[name].append(time.perf_counter() - started)
    with ExitStack() as stack:
        running = {
            name: stack.enter_context(start_server(context, *server)) for name, server in servers.items()
        }
        passes = (make_timed_pass(server.search, queries) for server in running.values())
        p50 = dict(zip(running, measure_interleaved(*passes), strict=True))
        memory = {name: server.get_memory_megabytes() for name, server in running.items()}
    startup_seconds = {name: statistics.median(times) for name, times in startup_seconds.items()}
    for work, measurements, unit, targets in (
        ("Search through MCP p50", p50, "ms", {"best stack": 2, "gnosis-mcp": 4}),
        ("Spawn to first hybrid answer", startup_seconds, "s", {"best stack": 5, "gnosis-mcp": 1}),
        ("Serving memory", memory, "MB", {"gnosis-mcp": 1}),
    ):
        for baseline in ("best stack", "gnosis-mcp"):
            comparison = {"rival": baseline, "theirs": measurements[baseline], "times": targets.get(baseline)}
            context.record_result(f"{work}, ray", measurements["export"], unit, **comparison)
        context.record_result(f"{work}, ray, `docmcp serve`", measurements["live"], unit)
    with start_server(context, export) as one, start_server(context, export) as other:
        for server in (one, other):
            measure_latencies(server.search, queries)
        context.record_result(
            "Memory that a second server adds, ray", other.get_memory_megabytes("uss"), "MB"
        )


def measure_cli(context: Context) -> None:
    lab, queries = context.open_lab("ray"), context.load_query_texts("ray")[:ROUND_COUNT]
    write_stack_input(context, lab)
    gnosis = get_peer_program(context, "gnosis-mcp")
    commands = {
        "help": lambda _: run_command(DOCMCP, "--help"),
        "ours": partial(run_command, DOCMCP, "--lab", lab.engine.settings.lab, "search"),
        "gnosis-mcp": partial(run_command, gnosis, "search", "--embed", env=prepare_gnosis(context)),
        "best stack": partial(run_command, *get_stack_command(context, "ask")),
    }
    rounds = [[measure_seconds(command, query) for command in commands.values()] for query in queries]
    seconds = dict(zip(commands, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    context.record_result("`docmcp --help`", seconds["help"], "s", under=0.2)
    work = "`docmcp search`, whole process, ray"
    for baseline, target in {"best stack": {"under": 1}, "gnosis-mcp": {"times": 1.2}}.items():
        context.record_result(work, seconds["ours"], "s", rival=baseline, theirs=seconds[baseline], **target)
