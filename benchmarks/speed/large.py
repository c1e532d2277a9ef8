"""Large corpora with mock vectors: Debian's rust-doc, and copies of ray up to a million chunks."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from context import DEBIAN_DOCS, SCRIPT_DIRECTORY, Context
from subprocesses import start_server
from timing import measure_latencies, measure_seconds

from docmcp_lab import Lab, default_pipeline, dense
from docmcp_lab.deploy.export_check import sample_queries
from docmcp_lab.deploy.installation import build_export_command
from docmcp_lab.retrieval.index import vector_index
from docmcp_lab.sources.local.directory import TIMESTAMP_RESOLUTION_NS

RUST = DEBIAN_DOCS / "rust-doc/html"
COMPARED_QUERY_COUNT = 100


def measure_command(context: Context, name: str, *arguments: object) -> tuple[float, float]:
    """The CPU seconds of a command on the lab `name` and of its workers, and their peak private MB."""
    real_lab, peak, seconds_by_pid = context.open_lab("ray").engine.settings.lab, 0, {}
    command = [
        sys.executable,
        SCRIPT_DIRECTORY / "mock_encoder.py",
        real_lab,
        "--lab",
        context.directory / name,
        *arguments,
    ]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                members = [process, *process.children()]
                seconds_by_pid |= {member.pid: sum(member.cpu_times()[:2]) for member in members}
                usages = [member.memory_info() for member in members]
                peak = max(peak, sum(usage.rss - usage.shared for usage in usages))
            time.sleep(0.1)
    if process.returncode:
        sys.exit(f"{command} failed")
    return sum(seconds_by_pid.values()), peak / 1e6


def measure_build(context: Context, name: str, *source: object) -> None:
    context.recreate_directory(name)
    cpu_seconds, peak = measure_command(context, name, "add", "docs", *source)
    label = describe_corpus(Lab(context.directory / name))
    context.record_result(f"Build without the model, {label}", cpu_seconds, "CPU s")
    context.record_result(f"Peak memory of that build, {label}", peak, "MB")


def describe_corpus(lab: Lab) -> str:
    name = "rust-doc" if lab.engine.settings.lab.name == "rust" else "copies of ray"
    corpus = lab.engine.get_retriever().corpus
    # Rounded, so that a chunk more or less does not start a new row.
    return f"{name} ({len(corpus.pages):,} pages, {round(len(corpus.chunks), -3):,} chunks)"


def write_copies(context: Context, name: str, page_count: int) -> Path:
    """Markdown files. Each copy's titles differ in letters, so that no cache or `distinct` detects it."""
    pages, directory = context.open_lab("ray").pages(), context.recreate_directory(f"{name}-source")
    for index in range(page_count):
        copy, page_index = divmod(index, len(pages))
        page = pages[page_index]
        letters = "".join(chr(ord("a") + int(digit)) for digit in f"{copy:04}")
        file = directory / f"c{copy}/{page.path.removesuffix('.md')}.md"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"---\ntitle: {json.dumps(f'{page.title} {letters}')}\n---\n{page.markdown}")
    # A file that is newer than this is hashed again by the next sync.
    time.sleep(TIMESTAMP_RESOLUTION_NS / 1e9)
    return directory


def measure_linear(context: Context) -> None:
    corpus = context.open_lab("ray").engine.get_retriever().corpus
    page_count = context.chunk_count * len(corpus.pages) // len(corpus.chunks)
    for name, count in (("tenth", page_count // 10), ("million", page_count)):
        measure_build(context, name, write_copies(context, name, count))


def measure_recall(context: Context, lab: Lab, queries: list[str], label: str) -> None:
    """Recall at 10 of the approximate vector index, relative to exact search."""

    def get_top_pages(pipeline: object) -> list[set[str]]:
        reopened_lab = Lab(lab.engine.settings.lab)
        return [{hit.page_id for hit in reopened_lab.search(query, pipeline=pipeline)} for query in queries]

    for name, pipeline in (("default pipeline", default_pipeline()), ("`dense()`", dense())):
        approximate_pages = get_top_pages(pipeline)
        with patch.object(vector_index, "MAX_EXACT_ROWS", sys.maxsize):
            share = np.mean(
                [len(a & b) / len(b) for a, b in zip(approximate_pages, get_top_pages(pipeline), strict=True)]
            )
        context.record_result(f"Share of the exact top 10, {name}, {label}", 100 * share, "%", over=98)


def measure_exactness(context: Context) -> None:
    measure_recall(
        context,
        context.open_lab("manuals"),
        context.load_query_texts("manuals"),
        "four manuals, real vectors",
    )


def measure_serving(context: Context, lab: Lab, queries: list[str], prefix: str) -> None:
    """Searches from Python, then every tool through an exported server."""
    label, has_target = describe_corpus(lab), lab.engine.settings.lab.name == "million"
    # No result is cached, but the first pass may have to read the indexes from disk.
    context.record_result(f"First searches p95, {label}", measure_latencies(lab.search, queries)["p95"], "ms")
    for name, value in measure_latencies(lab.search, queries).items():
        context.record_result(
            f"Warm search {name}, {label}", value, "ms", under=25 if has_target and name == "p95" else 0
        )
    directory = context.recreate_directory("large-export")
    context.record_result(
        f"Export and its check, {label}", measure_seconds(lab.export, directory, tools="all"), "s"
    )
    with start_server(context, build_export_command(directory)) as server:
        for work, bound in (("First searches", 0), ("Warm search", 25 if has_target else 0)):
            p95 = measure_latencies(server.search, queries)["p95"]
            context.record_result(f"{work} through MCP p95, {label}", p95, "ms", under=bound)
        filtered = measure_latencies(
            lambda query: server.search(query, path=prefix), queries[:COMPARED_QUERY_COUNT]
        )
        context.record_result(f"The same with a path filter, {label}", filtered["p95"], "ms")
        hits = lab.search(queries[0], path=prefix)
        if len(hits) < 10 or not all(hit.page_id.startswith(f"docs/{prefix}") for hit in hits):
            sys.exit(f"The filter {prefix} gave {hits}.")
        for tool, arguments in (("read_doc", {"path": hits[0].page_id}), ("list_docs", {}), ("get_toc", {})):
            context.record_result(
                f"`{tool}`, {label}", 1000 * measure_seconds(server.call_tool, tool, **arguments), "ms"
            )
        context.record_result(
            f"Serving memory, {label}", server.get_memory_megabytes(), "MB", under=2000 if has_target else 0
        )
        memory = server.process.memory_info()
        context.record_result(
            f"The same without mapped files, {label}", (memory.rss - memory.shared) / 1e6, "MB"
        )
    shutil.rmtree(directory)


def open_or_build_lab(context: Context, name: str, part: Callable[[Context], None]) -> Lab:
    if not (lab := Lab(context.directory / name)).sets() or lab.engine.get_unfinished_sets():
        part(context)
    return Lab(context.directory / name)


def measure_million(context: Context) -> None:
    lab, queries = open_or_build_lab(context, "million", measure_linear), context.load_query_texts("ray")
    measure_serving(context, lab, queries, "c1/")
    measure_recall(context, lab, queries[:COMPARED_QUERY_COUNT], describe_corpus(lab))


def measure_rust_build(context: Context) -> None:
    measure_build(context, "rust", RUST, "--include", "*.html")


def measure_rust(context: Context) -> None:
    lab = open_or_build_lab(context, "rust", measure_rust_build)
    queries = sample_queries(lab.engine.get_retriever().corpus, 200)
    measure_serving(context, lab, [query.text for query in queries], "std/")
