"""The alternatives' virtual environments, and the best stack with its fastest backends."""

import json
from pathlib import Path

import numpy as np
from context import SCRIPT_DIRECTORY, Context, load_chunk_vectors, run_command

from docmcp_lab import Lab

# Each backend's environment, which has the requirements of the text file of that name.
BACKEND_ENVIRONMENTS = {
    "torch-bf16": "peers",
    "torch-fp32": "peers",
    "onnx": "peers_backends",
    "onnx-int8": "peers_backends",
    "openvino": "peers_backends",
}
SAMPLE_SIZE = 48


def get_peer_program(context: Context, program: str, environment: str = "peers") -> Path:
    """The path of `program` in `environment`, which is installed first if it is missing or out of date."""
    directory, requirements = context.directory / environment, SCRIPT_DIRECTORY / f"{environment}.txt"
    installed = directory / "installed.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        print(f"Installing {requirements.name}", flush=True)
        run_command(context.python, "-m", "venv", directory)
        run_command(directory / "bin/pip", "install", "--requirement", requirements)
        installed.write_text(requirements.read_text())
    return directory / "bin" / program


def measure_backends(context: Context) -> None:
    """The chunks are of median length, as a batch of a whole corpus has little padding once it is sorted."""
    lab = context.open_lab("ray")
    texts = sorted((chunk.text for chunk in lab.engine.get_retriever().corpus.chunks), key=len)
    sample = {
        "chunks": texts[len(texts) // 2 :][:SAMPLE_SIZE],
        "queries": context.load_query_texts("ray")[:80],
    }
    (sample_file := context.directory / "backend-sample.json").write_text(json.dumps(sample))
    timings = {}
    for backend, environment in BACKEND_ENVIRONMENTS.items():
        if backend.endswith("bf16") and "bf16" not in Path("/proc/cpuinfo").read_text():
            continue  # Emulated, it takes minutes.
        command = [
            get_peer_program(context, "python", environment),
            SCRIPT_DIRECTORY / "backends.py",
            backend,
        ]
        output = run_command(
            *command, context.model_directory, context.directory / "backends" / backend, sample_file
        )
        timings[backend] = timing = json.loads(output.splitlines()[-1])
        context.record_result(f"sentence-transformers, {backend}: a query", timing["query_ms"], "ms")
        context.record_result(f"sentence-transformers, {backend}: a chunk", timing["chunk_ms"], "ms")
    (context.directory / "backends.json").write_text(json.dumps(timings))


def select_backend(context: Context, *, documents: bool = False) -> tuple[str, int]:
    """The fastest backend and its batch size. 8-bit ONNX counts, although its vectors are inaccurate."""
    if not (file := context.directory / "backends.json").exists():
        measure_backends(context)
    timings = json.loads(file.read_bytes())
    fastest = min(timings, key=lambda backend: timings[backend]["chunk_ms" if documents else "query_ms"])
    return fastest, timings[fastest]["batch_size"]


def get_stack_command(
    context: Context,
    action: str,
    keywords: str = "bm25s",
    *,
    documents: bool = False,
    script: str = "stack.py",
) -> list[object]:
    backend, batch_size = select_backend(context, documents=documents)
    python = get_peer_program(context, "python", BACKEND_ENVIRONMENTS[backend])
    return [python, SCRIPT_DIRECTORY / script, action, context.directory, backend, str(batch_size), keywords]


def write_stack_input(
    context: Context, lab: Lab, sets: list[str] | None = None, *, indexed: bool = True
) -> Path:
    """A directory for stack.py with our chunks, and if `indexed` its indexes over our vectors."""
    directory = context.recreate_directory("stack")
    chunks = lab.engine.get_retriever(sets=sets).corpus.chunks
    (directory / "chunks.json").write_text(json.dumps([(chunk.page_id, chunk.text) for chunk in chunks]))
    if indexed:
        np.save(directory / "vectors.npy", load_chunk_vectors(lab, sets))
        run_command(*get_stack_command(context, "index"))
    return directory
