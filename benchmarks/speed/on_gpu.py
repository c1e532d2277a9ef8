"""Bulk work on one GPU, beside gpu_stack.py. The environment needs faiss-gpu and bm25s."""

import shutil
import sys
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from context import DEBIAN_DOCS, MANUALS, SCRIPT_DIRECTORY, Context, get_embedding, run_command
from gpu_stack import GpuStack, load_model
from timing import measure_seconds

from docmcp_lab import Lab, bm25, default_pipeline, rerank
from docmcp_lab.retrieval.models.resolver import RERANKER_MODEL
from docmcp_lab.retrieval.models.runtimes.pytorch import load_torch_model
from docmcp_lab.retrieval.models.spec import ModelSpec, normalize_vectors

PAGE_COUNT = 5000
CHUNK_COUNT = 35_000
CANDIDATE_COUNT = 100
RERANKED_QUERY_COUNT = 20
ENCODER_BATCH_SIZES = (64, 128, 256, 512, 1024)
RERANKER_BATCH_SIZES = (16, 32, 50, 100)
PASS_COUNT = 2


def measure_gpu(context: Context) -> None:
    import torch

    if torch.cuda.device_count() != 1:
        sys.exit("The part gpu needs exactly one GPU. See `docmcp devices`, and set CUDA_VISIBLE_DEVICES.")
    print(torch.cuda.get_device_name(), flush=True)
    add_pages(context)
    encoder_batch_size = measure_embedding(context)
    measure_comparison(context, encoder_batch_size, measure_reranking(context))
    measure_add(context, encoder_batch_size)


def measure_best(function, *arguments, **keywords) -> float:
    return min(measure_seconds(function, *arguments, **keywords) for _ in range(PASS_COUNT))


def find_best_batch_size(function, batch_sizes) -> tuple[float, int]:
    timings = [(measure_best(function, size), size) for size in batch_sizes]
    print("Seconds by batch size:", timings, flush=True)
    return min(timings)


def collect_pages(context: Context) -> Path:
    """The Git, PostgreSQL and Django manuals, filled up with every ninth page of Rust's core library."""
    if not (directory := context.directory / "gpu-pages").exists():
        paths = [path for name in ("git", "postgres", "django") for path in MANUALS[name].rglob("*.html")]
        paths += sorted((DEBIAN_DOCS / "rust-doc/html/core").rglob("*.html"))[::9]
        for path in paths[:PAGE_COUNT]:
            (target := directory / path.relative_to(DEBIAN_DOCS)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target)
    return directory


def add_pages(context: Context) -> None:
    lab_directory = context.recreate_directory("gpu-lab")
    command = [sys.executable, "-m", "docmcp_lab", "--device=cuda", "--lab", lab_directory]
    run_command(*command, "add", "docs", collect_pages(context))


def measure_embedding(context: Context) -> int:
    lab = Lab(context.directory / "gpu-lab", device="cuda")
    texts = [chunk.text for chunk in islice(cycle(lab.engine.get_retriever().corpus.chunks), CHUNK_COUNT)]
    encoder = lab.engine.models.load_document_encoder(get_embedding(lab).spec, len(texts))
    rival = load_model("SentenceTransformer", context.model_directory)
    exact = load_torch_model("embedding", "fp32", context.model_directory, "cuda")
    vectors = encoder.embed(texts, "document")
    cosines = np.vecdot(normalize_vectors(vectors), normalize_vectors(exact.encode(texts, batch_size=256)))
    context.record_result("GPU: lowest cosine to fp32", cosines.min(), "", over=0.999)
    theirs, batch_size = find_best_batch_size(
        lambda size: rival.encode(texts, batch_size=size), ENCODER_BATCH_SIZES
    )
    ours = measure_best(encoder.embed, texts, "document")
    work = f"GPU: embedding {len(texts):,} chunks"
    context.record_result(work, ours, "s", rival="sentence-transformers", theirs=theirs, times=2)
    return batch_size


def create_ray_lab(context: Context) -> Lab:
    lab = Lab(context.recreate_directory("gpu-ray"), device="cuda")
    lab.add("ray", context.ray_directory)
    return lab


def measure_reranking(context: Context) -> int:
    lab = create_ray_lab(context)
    models, retriever = lab.engine.models, lab.engine.get_retriever(bm25())
    queries = context.load_query_texts("ray")[:RERANKED_QUERY_COUNT]
    pair_lists = [
        [(query, retriever.corpus.chunks[chunk].text) for chunk in ranking.chunks[:CANDIDATE_COUNT]]
        for query, ranking in zip(queries, retriever.run(queries), strict=True)
    ]
    revision = models.resolver.resolve_revision(RERANKER_MODEL)
    reranker = models.load_encoder(ModelSpec("reranker", RERANKER_MODEL, revision))
    rival = load_model("CrossEncoder", models.resolver.get_source_directory(RERANKER_MODEL))
    theirs, batch_size = find_best_batch_size(
        lambda size: [rival.predict(pairs, batch_size=size) for pairs in pair_lists], RERANKER_BATCH_SIZES
    )
    ours = measure_best(lambda: list(map(reranker.score, pair_lists)))
    ours, theirs = (seconds * 1000 / len(queries) for seconds in (ours, theirs))
    work = f"GPU: reranking {CANDIDATE_COUNT} candidates"
    context.record_result(work, ours, "ms", rival="CrossEncoder", theirs=theirs, times=2)
    return batch_size


def measure_comparison(context: Context, encoder_batch_size: int, reranker_batch_size: int) -> None:
    """Both sides have their models loaded and their indexes built. Each of our passes has a new lab."""
    pipeline, timings = default_pipeline() >> rerank(candidates=CANDIDATE_COUNT), []
    for _ in range(PASS_COUNT):
        lab = create_ray_lab(context)
        corpus = lab.engine.get_retriever(pipeline).prepare().corpus
        timings.append(measure_seconds(lab.compare, {"reranked": pipeline}, context.ray_directory))
    chunks = [(chunk.page_id, chunk.text) for chunk in corpus.chunks]
    stack = GpuStack(chunks, load_model("SentenceTransformer", context.model_directory), encoder_batch_size)
    reranker = load_model("CrossEncoder", corpus.models.resolver.get_source_directory(RERANKER_MODEL))
    search = partial(
        stack.search, reranker=reranker, candidate_count=CANDIDATE_COUNT, batch_size=reranker_batch_size
    )
    queries = context.load_query_texts("ray")
    theirs = measure_best(lambda: list(map(search, queries)))
    work = f"GPU: `compare` of {len(queries)} queries with a reranker"
    context.record_result(work, min(timings), "s", rival="GPU stack", theirs=theirs, times=3)


def measure_add(context: Context, batch_size: int) -> None:
    """Whole processes, from HTML files to saved indexes."""
    arguments = [collect_pages(context), context.recreate_directory("stack"), context.model_directory]
    command = [sys.executable, SCRIPT_DIRECTORY / "gpu_stack.py", *arguments, batch_size]
    theirs, ours = measure_best(run_command, *command), measure_best(add_pages, context)
    work = f"GPU: `add` of {PAGE_COUNT:,} pages"
    context.record_result(work, ours, "s", rival="GPU stack", theirs=theirs, times=2)
