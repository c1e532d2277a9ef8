"""The rankings, answers, latency and index size of one pipeline or external system."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import batched
from statistics import fmean
from typing import Any

import numpy as np

from docmcp_lab.core.progress import track_progress
from docmcp_lab.core.storage.files import get_directory_size
from docmcp_lab.core.text.tokens import count_tokens
from docmcp_lab.evaluation.arms import Arm, ablate_fusion_inputs
from docmcp_lab.evaluation.metrics import parse_answer_budget
from docmcp_lab.evaluation.queries.qrels import Qrels, apply_aliases
from docmcp_lab.evaluation.quotes import score_reply
from docmcp_lab.evaluation.systems.base import ExternalSystem, SystemOutput
from docmcp_lab.retrieval.contracts import StageResult
from docmcp_lab.retrieval.hits import build_hits
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.query import REPLY_PAGES, CachePolicy, Query, SearchContext
from docmcp_lab.retrieval.retriever import Cost, Retriever

# With 21 queries at equal steps of rank by length, the 11th has the median length and the 20th the p95.
_TIMED_QUERY_COUNT = 21
_TIMING_BATCH_SIZE = 7


@dataclass(frozen=True)
class Result:
    """`run`, and `answers` for each `answer@N` measure, have an entry per scored query.

    `run` is None if the replies name no pages, and an answer is None if its query has no quote.
    """

    # A loaded report keeps the serialized pipeline, because deserializing executes user code. It has None
    # for an external system, and for a pipeline that cannot be serialized.
    pipeline: Pipeline | ExternalSystem | Mapping[str, Any] | None
    description: str
    run: Sequence[Sequence[str]] | None
    answers: Mapping[str, Sequence[bool | None]]
    seconds: Sequence[float]
    arms: Sequence[Arm] = ()
    # Optional table columns.
    extras: Mapping[str, float] = field(default_factory=dict)

    def has_measure(self, measure: str) -> bool:
        return measure in self.answers if parse_answer_budget(measure) else self.run is not None


def score_output(
    system: Pipeline | ExternalSystem, output: SystemOutput, qrels: Qrels, quotes: Sequence[Sequence[str]]
) -> Result:
    """Pipelines and external systems are scored alike, on the rankings and replies in `output`."""
    aliases = [qrels.aliases[query.id] for query in qrels.queries]
    run = None if output.run is None else list(map(apply_aliases, output.run, aliases, strict=True))
    answers = {
        f"answer@{budget}": [
            score_reply(reply, query_quotes, budget) if query_quotes else None
            for reply, query_quotes in zip(replies, quotes, strict=True)
        ]
        for budget, replies in output.replies.items()
        if any(quotes)
    }
    extras = {}
    if output.replies:
        extras["reply tokens"] = fmean(map(count_tokens, output.replies[max(output.replies)]))
    return Result(system, repr(system), run, answers, output.seconds, extras=extras)


def evaluate_pipelines(
    pipelines: Mapping[str, Pipeline],
    retrievers: Mapping[str, Retriever],
    qrels: Qrels,
    quotes: Sequence[Sequence[str]],
    budgets: Sequence[int],
) -> dict[str, Result]:
    """`retrievers` have one snapshot. They share each query's terms and vectors, except when timed."""
    queries = [query.search_query for query in (*qrels.queries, *qrels.unanswerable)]
    shared_contexts: list[SearchContext] = []
    results = {}
    for name, retriever in retrievers.items():
        shared_contexts = shared_contexts or list(map(retriever.create_context, queries))
        contexts = [retriever.copy_context(item, CachePolicy.WRITE_RESULTS) for item in shared_contexts]
        results[name] = _evaluate_pipeline(pipelines[name], retriever, contexts, qrels, quotes, budgets)
    # The runs have filled the LLM cache concurrently, and the timed searches replay its entries.
    for name, costs in _measure_costs(retrievers, queries[: len(qrels.queries)]).items():
        extras = {**results[name].extras, "LLM tokens": fmean(cost.llm_tokens for cost in costs)}
        results[name] = replace(results[name], seconds=[cost.seconds for cost in costs], extras=extras)
    return results


def _evaluate_pipeline(
    pipeline: Pipeline,
    retriever: Retriever,
    contexts: Sequence[SearchContext],
    qrels: Qrels,
    quotes: Sequence[Sequence[str]],
    budgets: Sequence[int],
) -> Result:
    """`contexts` are those of the scored queries, followed by those of the unanswerable ones."""
    stage_results, scored_count = retriever.run_query_set(contexts), len(qrels.queries)
    scored_contexts, get_page_id = contexts[:scored_count], cache(retriever.corpus.snapshot.ids.__getitem__)
    run = [list(map(get_page_id, item.ranking.pages.tolist())) for item in stage_results[:scored_count]]
    replies = _render_scored_replies(retriever, scored_contexts, quotes, budgets) if any(quotes) else {}
    result = score_output(pipeline, SystemOutput(run, replies, []), qrels, quotes)
    extras = {
        **result.extras,
        "index MB": _measure_index_bytes(retriever) / 1e6,
        **_compute_flagged_rates(stage_results, scored_count),
    }
    arms = tuple(ablate_fusion_inputs(pipeline, retriever, scored_contexts, qrels))
    return replace(result, pipeline=retriever.pipeline, arms=arms, extras=extras)


def _render_scored_replies(
    retriever: Retriever,
    contexts: Sequence[SearchContext],
    quotes: Sequence[Sequence[str]],
    budgets: Sequence[int],
) -> dict[int, list[str]]:
    """A query without quotes gets only the largest reply, whose tokens are counted. Its others are empty."""
    replies = {budget: [""] * len(contexts) for budget in budgets}
    # A query's budgets are consecutive, since only the most recent chunks stay parsed.
    for row, context in enumerate(track_progress(contexts, "Reading replies", unit="queries")):
        result = retriever.rank(context)
        for budget in budgets if quotes[row] else [max(budgets)]:
            replies[budget][row] = build_hits(retriever, context, result, REPLY_PAGES, budget).to_markdown()
    return replies


def _compute_flagged_rates(results: Sequence[StageResult], answerable_count: int) -> dict[str, float]:
    """Return the rate of weak-match flags per query kind, or {} if the pipeline never flags a query."""
    flags = [result.is_weak for result in results]
    if not any(flags) and not any("confidence" in result.features for result in results):
        return {}
    kinds = {"unanswerable": flags[answerable_count:], "answerable": flags[:answerable_count]}
    return {f"flagged {kind}": fmean(values) for kind, values in kinds.items() if values}


def _measure_costs(retrievers: Mapping[str, Retriever], queries: Sequence[Query]) -> dict[str, list[Cost]]:
    """Time the pipelines in interleaved batches, so that load spikes affect them equally."""
    # Latency depends mostly on a query's length, so this sample is stratified by length.
    by_length = sorted(queries, key=lambda query: sum(map(len, query.texts)))
    ranks = np.linspace(0, len(queries) - 1, min(len(queries), _TIMED_QUERY_COUNT))
    sample = [by_length[round(rank)] for rank in ranks]
    for retriever in retrievers.values():
        retriever.measure_cost(sample[0])  # The warm-up, since a cached run calls no stage.
    costs: dict[str, list[Cost]] = {name: [] for name in retrievers}
    for batch in batched(track_progress(sample, "Timing", unit="queries"), _TIMING_BATCH_SIZE):
        for name, retriever in retrievers.items():
            costs[name] += map(retriever.measure_cost, batch)
    return costs


def _measure_index_bytes(retriever: Retriever) -> int:
    """Return the size of the chunks and indexes that `retriever` opens, recorded by private corpus copies."""
    corpora = {step.corpus for step in retriever.walk()}
    copies = {
        corpus: Corpus(corpus.snapshot, corpus.chunker, corpus.models, corpus.cache) for corpus in corpora
    }
    for step in retriever.walk():
        definition = step.pipeline.definition
        # The stage contract allows only one `prepare` call for a user's stage.
        if definition.built_in:
            definition.prepare(copies[step.corpus], **step.pipeline.settings)
    directories = {directory for corpus in copies.values() for directory in corpus.index_directories}
    return sum(map(get_directory_size, directories - retriever.corpus.snapshot.page_directories))
