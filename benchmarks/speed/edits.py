"""What one edited page costs, beside the build of its set. Documents get mock vectors."""

import statistics
import sys
import time
from pathlib import Path

import psutil
from context import Context
from large import describe_corpus, measure_build, measure_linear, open_or_build_lab, write_copies
from mock_encoder import mock_document_encoder

from docmcp_lab import Lab
from docmcp_lab.core.storage.files import get_directory_size

EDIT_COUNT = 5
PAGE_COUNT = 6000


def measure_edit(context: Context) -> None:
    measure_build(context, "pages", write_copies(context, "pages", PAGE_COUNT))
    measure_edits(context, Lab(context.directory / "pages"), max_cpu_percent=5)


def measure_million_edit(context: Context) -> None:
    lab = open_or_build_lab(context, "million", measure_linear)
    measure_edits(context, lab, max_cpu_percent=1, max_bytes_percent=1)


def measure_edits(context: Context, lab: Lab, *, max_cpu_percent: int, max_bytes_percent: int = 0) -> None:
    """Medians in a running process. Bytes are those of every write call, to any file."""
    directory, label, process = lab.engine.settings.lab, describe_corpus(lab), psutil.Process()
    files = sorted(Path(f"{directory}-source", "c0").rglob("*.md"))
    lab.search("Load the model now.")
    cpu_seconds, written_bytes = [], []
    with mock_document_encoder(context.open_lab("ray")):
        for file in files[:: len(files) // EDIT_COUNT][:EDIT_COUNT]:
            word = f"zeppelin{time.time_ns()}"
            file.write_text(f"{file.read_text()}\n\n## {word}\n\nAirships float.\n")
            started, initial_bytes = time.process_time(), process.io_counters().write_chars
            lab.sync()
            hits = lab.search(word)
            cpu_seconds.append(time.process_time() - started)
            written_bytes.append(process.io_counters().write_chars - initial_bytes)
            if not file.as_posix().endswith(hits[0].page_id.partition("/")[2]):
                sys.exit(f"After the edit of {file}, the first hit is {hits[0]}.")
    seconds, byte_count = statistics.median(cpu_seconds), statistics.median(written_bytes)
    cpu_percent = 100 * seconds / context.results[f"Build without the model, {label}"]["ours"]
    bytes_percent = 100 * byte_count / get_directory_size(directory / "indexes")
    context.record_result(f"Sync of one edit, then a search, {label}", seconds, "CPU s")
    context.record_result(
        f"The same as a share of the build, {label}", cpu_percent, "%", under=max_cpu_percent
    )
    context.record_result(
        f"Bytes written, as a share of the indexes, {label}", bytes_percent, "%", under=max_bytes_percent
    )
