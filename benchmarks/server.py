"""The server's handshake and its behaviour under load. Prints the figures of docs/mcp-tools.md.

    python benchmarks/server.py handshake LAB [--export DIR]
    python benchmarks/server.py load LAB QUERIES [--searches 10000]

LAB is copied first. For the load, the copy gets a small further set that is rewritten and synced throughout.
Each part fails if it misses its target.
"""

import argparse
import itertools
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import anyio
from mcp import Client

from docmcp_lab import Lab
from docmcp_lab.deploy.installation import build_export_command, build_live_command
from docmcp_lab.deploy.mcp_client import get_result_text
from docmcp_lab.evaluation.queries.files import load_queries
from docmcp_lab.serving.tools import RANKING

EMPTY_SERVER_COMMAND = [
    sys.executable,
    "-c",
    "from mcp.server.mcpserver import MCPServer; MCPServer('empty').run()",
]
INITIALIZE_PARAMS = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}
CLIENT_COUNT = 32
ROUND_COUNT = 7
MAX_EXTRA_SECONDS = 0.2


def time_handshake(command: list[str]) -> float:
    """Seconds from spawning the server to its reply to `initialize`."""
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": INITIALIZE_PARAMS})
    started = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        print(request, file=server.stdin, flush=True)
        if "result" not in json.loads(server.stdout.readline()):
            sys.exit(f"{command} refused the handshake")
        return time.perf_counter() - started


def format_percentiles(seconds: list[float]) -> str:
    quantiles = statistics.quantiles(seconds, n=20)
    return f"p50 {quantiles[9] * 1000:.1f} ms, p95 {quantiles[18] * 1000:.1f} ms"


def write_edition(lab: Lab, directory: Path, edition: int) -> None:
    directory.mkdir(exist_ok=True)
    # Hold the writer lock, or the server's own sync could store a half-written edition.
    with lab.engine.store.begin_write():
        for number in range(4):
            (directory / f"{number}.md").write_text(
                f"# Zorblax {number}\n\nZorblax is in edition{edition}.\n"
            )


async def run_load(url: str, lab: Lab, pages: Path, queries: list[str], searches: int) -> Counter[str]:
    error_counts: Counter[str] = Counter()
    query_iterator = itertools.islice(
        itertools.cycle(text for query in queries for text in (query, "zorblax")), searches
    )
    seconds, editions = [], set()

    async def run_client() -> None:
        async with Client(url) as client:
            for query in query_iterator:
                started = time.perf_counter()
                try:
                    result = await client.call_tool("search_docs", {"query": query})
                except Exception as error:
                    error_counts[repr(error)[:200]] += 1
                    continue
                seconds.append(time.perf_counter() - started)
                editions.update(seen := set(re.findall(r"edition(\d+)", get_result_text(result))))
                if result.is_error or result.meta[RANKING]["fallbacks"]:
                    error_counts[get_result_text(result)[:200]] += 1
                elif len(seen) > 1 or (query == "zorblax" and not seen):
                    error_counts["a reply that is not of one edition"] += 1

    async def sync_repeatedly() -> None:
        for edition in itertools.count(1):
            await anyio.to_thread.run_sync(write_edition, lab, pages, edition)
            await anyio.to_thread.run_sync(lab.sync, "changing")

    started = time.perf_counter()
    async with anyio.create_task_group() as syncing:
        syncing.start_soon(sync_repeatedly)
        async with anyio.create_task_group() as clients:
            for _ in range(CLIENT_COUNT):
                clients.start_soon(run_client)
        elapsed = time.perf_counter() - started
        syncing.cancel_scope.cancel()
    print(
        f"HTTP: {CLIENT_COUNT} clients, {len(seconds):,} searches in {elapsed:.0f} s, "
        f"{format_percentiles(seconds)}, {len(editions)} editions seen, {error_counts.total()} errors"
    )
    return error_counts


def measure_handshakes(lab: Path, export: Path | None) -> None:
    servers = {"empty": EMPTY_SERVER_COMMAND, "live": build_live_command(lab)} | (
        {"export": build_export_command(export)} if export else {}
    )
    # Interleaved, so that machine load affects all servers equally.
    rounds = [list(map(time_handshake, servers.values())) for _ in range(ROUND_COUNT)]
    overheads = []
    for name, seconds in zip(servers, zip(*rounds, strict=True), strict=True):
        overheads.append(
            statistics.median(own - timings[0] for own, timings in zip(seconds, rounds, strict=True))
        )
        print(f"Handshake, {name}: {statistics.median(seconds):.2f} s ({overheads[-1]:+.2f} s)")
    if max(overheads) > MAX_EXTRA_SECONDS:
        sys.exit(f"That is more than {MAX_EXTRA_SECONDS} s over an empty server.")


def measure_load(directory: Path, queries_file: str, searches: int) -> None:
    queries = [query.text for query in load_queries(queries_file)]
    lab, pages, log = Lab(directory), directory.with_name("changing"), directory.with_name("log")
    write_edition(lab, pages, 0)
    lab.add("changing", pages)
    command = [*build_live_command(directory), "--http", "--port", "0"]
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors, process_group=0) as server:
        try:
            while not (url := re.search(r"http://\S+", log.read_text())):
                if server.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.1)
            error_counts = anyio.run(run_load, url[0], lab, pages, queries, searches)
        finally:
            # With any sync that it has started, which would go on writing in the temporary directory.
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
    if error_counts:
        sys.exit(f"{error_counts.most_common(5)}\n{log.read_text()[-3000:]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = parser.add_subparsers(dest="part", required=True)
    handshake_parser, load_parser = parts.add_parser("handshake"), parts.add_parser("load")
    for part in (handshake_parser, load_parser):
        part.add_argument("lab", type=Path)
    handshake_parser.add_argument("--export", type=Path, help="an export of the lab, to be timed too")
    load_parser.add_argument("queries")
    load_parser.add_argument("--searches", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = shutil.copytree(options.lab, Path(temporary_directory, "lab"))
        if options.part == "handshake":
            measure_handshakes(directory, options.export)
        else:
            measure_load(directory, options.queries, options.searches)


if __name__ == "__main__":
    main()
