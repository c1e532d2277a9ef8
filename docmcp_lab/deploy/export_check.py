"""Checks through MCP that an exported server ranks and replies as the lab does."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from docmcp_lab.core.errors import ExportError
from docmcp_lab.deploy.mcp_client import call_tools, get_result_text
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.query import Query
from docmcp_lab.serving.tools import RANKING

CHECK_DEPTH = 20
CHECK_TOKENS = 2000
MAX_DRIFT = 0.005
# Query -> page -> grade.
Labels = Mapping[Query, Mapping[str, int]]


@dataclass(frozen=True)
class ExpectedSearch:
    """The lab's ranking and reply for one search.

    `tolerance` is "exact", "close" (the lab ran on a GPU) or "any" (an external service ranks).
    """

    query: Query
    mode: str
    set: str
    pages: list[str]
    tolerance: str
    grades: Mapping[str, int]
    reply: str


@dataclass(frozen=True)
class CheckResult:
    """`searches` and `identical` are counts. `drift` is the nDCG@10 difference, if the lab used a GPU."""

    searches: int
    identical: int
    drift: float | None

    def __str__(self) -> str:
        drift = "" if self.drift is None else f"; nDCG@10 differs by {self.drift:+.4f}"
        return f"{self.identical:,} of {self.searches:,} searches through MCP ranked as in the lab{drift}"


def sample_queries(corpus: Corpus, count: int) -> dict[Query, dict[str, int]]:
    """Build queries from the heading and first words of evenly spaced chunks, labelled with their pages."""
    chunks = corpus.chunks[:: max(1, len(corpus.chunks) // count)][:count]
    words = (f"{(chunk.title, *chunk.headings)[-1]} {chunk.body}".split()[:10] for chunk in chunks)
    texts = (" ".join(chunk_words)[:200] for chunk_words in words)
    return {
        Query(text or chunk.page_id): {chunk.page_id: 1} for text, chunk in zip(texts, chunks, strict=True)
    }


def check_export(
    directory: Path,
    expected: Sequence[ExpectedSearch],
    env: Mapping[str, str],
    data_files: Sequence[str] = (),
) -> CheckResult:
    """`data_files` are the originals of the copied data files, which the server must not read."""
    limits = {"limit": CHECK_DEPTH, "max_tokens": CHECK_TOKENS}
    calls = [
        (
            "search_docs",
            {
                "query": search.query.text,
                "also": search.query.phrasings,
                "mode": search.mode,
                "set": search.set,
                **limits,
            },
        )
        for search in expected
    ]
    # Without -B, compiled files would record where the export was built.
    launcher = [str(Path(__file__).with_name("check_launcher.py"))] if data_files else []
    command = [sys.executable, "-B", *launcher, str(directory / "server.py"), *data_files]
    results = call_tools(command, calls, {**env, "DOCMCP_MODEL_WAIT": "600"})
    served_rankings: list[list[str]] = []
    for search, result in zip(expected, results, strict=True):
        ranking = (result.meta or {})[RANKING]
        context = f"for {search.query.text[:200]!r} in {search.mode} mode" + f" on {search.set}" * bool(
            search.set
        )
        if ranking["fallbacks"]:
            raise ExportError(f"The server could not run the pipeline {context}. {ranking['fallbacks'][0]}")
        served_rankings.append(ranking["pages"])
        page_pairs = zip_longest(search.pages, ranking["pages"], fillvalue="nothing")
        for rank, (lab_page, served_page) in enumerate(page_pairs, 1):
            if lab_page != served_page and search.tolerance == "exact":
                raise ExportError(
                    f"The server ranks differently {context}: at rank {rank} the lab has {lab_page} "
                    f"and the server {served_page}. Look for a stage that depends on randomness or time."
                )
        if search.tolerance == "exact" and search.pages and get_result_text(result) != search.reply:
            raise ExportError(
                f"The server selects other passages {context}. Look for a stage whose chunk scores "
                "depend on randomness or time."
            )
    pairs = list(zip(expected, served_rankings, strict=True))
    approximate_pairs = [(search, pages) for search, pages in pairs if search.tolerance == "close"]
    drift = _compute_drift(approximate_pairs) if approximate_pairs else None
    check_result = CheckResult(len(pairs), sum(search.pages == pages for search, pages in pairs), drift)
    if drift is not None and abs(drift) > MAX_DRIFT:
        raise ExportError(f"Only {check_result}, which is more than {MAX_DRIFT}. Compare with device='cpu'.")
    return check_result


def _compute_drift(pairs: Sequence[tuple[ExpectedSearch, list[str]]]) -> float:
    """Return the server's mean nDCG@10 minus the lab's. Without labels, the lab's first hit is relevant."""
    import ir_measures

    measure = ir_measures.nDCG @ 10
    labels = (search.grades or dict.fromkeys(search.pages[:1], 1) for search, _ in pairs)
    qrels = {str(index): dict(grades) for index, grades in enumerate(labels) if grades}

    def compute_mean(rankings: Sequence[list[str]]) -> float:
        run = {key: {page: -float(rank) for rank, page in enumerate(rankings[int(key)])} for key in qrels}
        return float(ir_measures.calc_aggregate([measure], qrels, run)[measure]) if qrels else 0.0

    return compute_mean([pages for _, pages in pairs]) - compute_mean([search.pages for search, _ in pairs])
