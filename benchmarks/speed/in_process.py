"""Indexing, searching and sweeping, compared with the two stacks and PyTerrier."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from context import SCRIPT_DIRECTORY, Context, get_embedding, run_command
from mock_encoder import mock_document_encoder
from peers import get_peer_program, get_stack_command, write_stack_input
from timing import make_timed_pass, measure_interleaved, measure_seconds

from docmcp_lab import Lab, bm25, default_pipeline, dense, fuse
from docmcp_lab.evaluation.queries.qrels import resolve_qrels
from docmcp_lab.evaluation.tuning.fusion import replace_weights, require_fusion
from docmcp_lab.retrieval.fusion import align_rankings

SWEEP_SIZE = 200
# As many as terrier_compare.py has: a warm-up, and one for each batch size.
COMPARE_RUN_COUNT = 5


def measure_cold_ray(context: Context) -> None:
    measure_cold_index(context, "ray")


def measure_cold_git(context: Context) -> None:
    measure_cold_index(context, "git")


def measure_cold_index(context: Context, corpus: str) -> None:
    """Whole processes. The best stack is given our chunks, so its time excludes reading and chunking."""
    # Selecting the backend also downloads and compiles our model, which is not timed.
    command = get_stack_command(context, "index", documents=True)
    context.recreate_directory(corpus)
    ours = measure_seconds(context.add_corpus, corpus)
    write_stack_input(context, lab := context.open_lab(corpus), indexed=False)
    work = f"Cold index, {corpus} ({len(lab.engine.get_retriever().corpus.chunks):,} chunks)"
    theirs = measure_seconds(run_command, *command)
    context.record_result(work, ours, "s", rival="best stack", theirs=theirs, times=2.5)


def measure_export_size(context: Context) -> None:
    """The size does not depend on the vectors' values, so they are mock vectors."""
    lab = Lab(context.recreate_directory("pandas"))
    with mock_document_encoder(context.open_lab("ray")):
        lab.add("pandas", "pkg:pandas", environment=sys.prefix)
    export = lab.export(context.recreate_directory("pandas-export"))
    context.record_result("The default export of pandas on disk", export.disk_bytes / 1e6, "MB", under=60)


def measure_manuals(context: Context) -> None:
    """No baseline: the best stack takes too long."""
    context.recreate_directory("manuals")
    ours = measure_seconds(context.add_corpus, "manuals")
    chunks = len(context.open_lab("manuals").engine.get_retriever().corpus.chunks)
    context.record_result(f"Cold index, four manuals ({chunks:,} chunks)", ours, "s")


@contextmanager
def start_stack_timer(context: Context, keywords: str, queries: Path) -> Iterator[Callable[[], float]]:
    """As `make_timed_pass`, in the stack's own process."""
    command = [*get_stack_command(context, "time", keywords), queries]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as stack:

        def run_pass() -> float:
            print(file=stack.stdin, flush=True)
            return float(stack.stdout.readline())

        run_pass()  # Loading must not overlap with another side's pass.
        yield run_pass


def measure_warm_ray(context: Context) -> None:
    measure_warm_search(context, [("ray", None)])


def measure_warm_manuals(context: Context) -> None:
    # Two of the manuals come to about 20,000 chunks.
    measure_warm_search(context, [("manuals", ["postgres", "django"]), ("manuals", None)])


def measure_warm_search(context: Context, corpora: list[tuple[str, list[str] | None]]) -> None:
    for corpus, sets in corpora:
        lab, queries = context.open_lab(corpus), context.load_query_texts(corpus)
        chunks = len(lab.engine.get_retriever(sets=sets).prepare().corpus.chunks)
        work = f"Warm search p50, {' and '.join(sets or [corpus])} ({chunks:,} chunks)"
        (file := write_stack_input(context, lab, sets) / "queries.json").write_text(json.dumps(queries))
        with (
            start_stack_timer(context, "bm25s", file) as bm25s,
            start_stack_timer(context, "rank_bm25", file) as rank_bm25,
        ):
            ours, best, usual = measure_interleaved(
                make_timed_pass(partial(lab.search, set=sets), queries), bm25s, rank_bm25
            )
        context.record_result(work, ours, "ms", rival="best stack", theirs=best, times=2)
        context.record_result(work, ours, "ms", rival="usual stack", theirs=usual, times=sets and 15)


def measure_overhead(context: Context) -> None:
    lab, queries = context.open_lab("ray"), context.load_query_texts("ray")
    encoder = lab.engine.models.load_encoder(get_embedding(lab).spec)
    functions = (lambda query: encoder.embed([query], "query"), lab.search)
    alone, whole = measure_interleaved(*(make_timed_pass(work, queries) for work in functions))
    context.record_result("Encoding the query alone p50, ray", alone, "ms")
    context.record_result("Warm search over encoding alone, ray", whole / alone, "×", under=2)


def measure_compare(context: Context) -> None:
    """Both sides start from the queries' text, with their indexes and models loaded and no cached result.

    Each side's time is its best run, so the first run's imports do not count.
    """
    lab, inputs = context.open_lab("ray"), (bm25(), dense())
    pipelines = {"bm25": bm25(), "dense": dense(), "rrf": fuse(*inputs, method="rrf"), "score": fuse(*inputs)}
    queries = lab.queries(context.ray_directory)

    def time_cold_run() -> float:
        lab.engine.cache.delete_by_owner([lab.engine.get_retriever().corpus.snapshot.name])
        return measure_seconds(lambda: str(lab.compare(pipelines, queries)))

    ours = min(time_cold_run() for _ in range(COMPARE_RUN_COUNT))

    qrels = resolve_qrels(queries, lab.engine.store)
    labels = {
        "topics": [(str(qid), query.text) for qid, query in enumerate(qrels.queries)],
        "qrels": [(str(qid), *label) for qid, grades in enumerate(qrels.grades) for label in grades.items()],
    }
    (file := write_stack_input(context, lab) / "labels.json").write_text(json.dumps(labels))
    output = run_command(*get_stack_command(context, str(file), script="terrier_compare.py"))
    print(theirs := json.loads(output.splitlines()[-1]))
    work = f"`compare` of four pipelines on {len(qrels.queries)} queries, ray"
    context.record_result(work, ours, "s", rival="PyTerrier", theirs=min(theirs["seconds"].values()), times=3)


def measure_sweep(context: Context) -> None:
    """We start from the queries' text. PyTerrier starts from our finished rankings, and must agree."""
    lab, fusion = context.open_lab("ray"), require_fusion(default_pipeline())
    queries, retriever = lab.queries(context.ray_directory), lab.engine.get_retriever(fusion).prepare()
    weights = np.random.default_rng(0).dirichlet(np.ones(len(fusion.inputs)), SWEEP_SIZE).tolist()
    space = [replace_weights(fusion, item) for item in weights]
    lab.tune(queries, space[:2], remember=False)  # imports, which PyTerrier's time leaves out too
    lab.engine.cache.delete_by_owner([retriever.corpus.snapshot.name])
    started = time.perf_counter()
    trials = lab.tune(queries, space, baseline=space[0], remember=False).trials
    ours = time.perf_counter() - started

    qrels = resolve_qrels(queries, lab.engine.store)
    texts, labels = (
        [query.text for query in qrels.queries],
        qrels.get_grades_by_index(retriever.corpus.snapshot),
    )
    aligned_rankings = map(
        align_rankings,
        zip(*(input_retriever.run(texts) for input_retriever in retriever.inputs), strict=True),
    )
    sweep_input = {
        "weights": weights,
        "topics": [(str(qid), text) for qid, text in enumerate(texts)],
        "qrels": [(str(qid), str(page), item[page]) for qid, item in enumerate(labels) for page in item],
        "features": [
            (str(qid), str(page), *row)
            for qid, item in enumerate(aligned_rankings)
            for page, row in zip(item.pages, item.scores.T.tolist(), strict=True)
        ],
    }
    (file := context.directory / "sweep.json").write_text(json.dumps(sweep_input))
    theirs = json.loads(
        run_command(get_peer_program(context, "python"), SCRIPT_DIRECTORY / "terrier.py", file).splitlines()[
            -1
        ]
    )
    if abs(theirs["best"] - trials["nDCG@10"].max()) > 0.001:
        raise SystemExit(f"The best nDCG@10 is {trials['nDCG@10'].max()} here, but PyTerrier says {theirs}.")
    work = f"Sweep of {SWEEP_SIZE} fusions, ray"
    context.record_result(work, ours, "s", rival="PyTerrier", theirs=theirs["seconds"], times=5)
