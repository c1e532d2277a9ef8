"""Executes a pipeline on a snapshot: one `Retriever` for each stage."""

import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

from docmcp_lab.core.errors import ModelError
from docmcp_lab.core.progress import track_progress
from docmcp_lab.retrieval.contracts import (
    RankRequest,
    StageResult,
)
from docmcp_lab.retrieval.execution.prepared_stage import PreparedStage
from docmcp_lab.retrieval.fusion import fuse_phrasings
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.index.outdated_symbols import OutdatedSymbols
from docmcp_lab.retrieval.index.query_analyzer import QueryAnalyzer
from docmcp_lab.retrieval.index.row_map import Rows
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.query import CachePolicy, Query, SearchContext
from docmcp_lab.retrieval.ranking import (
    Ranking,
    build_page_mask,
    remap_chunks,
)

_QUERY_SET_POLICIES = (CachePolicy.READ_RESULTS, CachePolicy.WRITE_RESULTS)


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="inputs")


if hasattr(os, "register_at_fork"):  # A forked process has the pool, but none of its threads.
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)


class Cost(NamedTuple):
    seconds: float
    llm_tokens: int


class Retriever:
    """Get one from `Engine.get_retriever`. `pipeline` is pinned: its chunkers and revisions are named."""

    def __init__(
        self, pipeline: Pipeline, corpus: Corpus, inputs: Sequence[Retriever], own_directories: Sequence[Path]
    ) -> None:
        self.pipeline = pipeline
        self.corpus = corpus
        self.inputs = inputs
        self.stage = PreparedStage(pipeline, corpus, own_directories)
        self._outdated_symbols = OutdatedSymbols(corpus.snapshot)

    def __repr__(self) -> str:
        return f"<Retriever: {self.pipeline}>"

    def walk(self) -> Iterator[Retriever]:
        """Every stage, inputs first."""
        for retriever in self.inputs:
            yield from retriever.walk()
        yield self

    @cached_property
    def analyzer(self) -> QueryAnalyzer:
        """A reply names the query's words that the corpus lacks, whatever the pipeline."""
        return QueryAnalyzer(self.corpus)

    @property
    def cacheable(self) -> bool:
        """Whether its results depend only on its pipeline and the pages. Ask after it has run."""
        dependencies = (retriever.stage.dependencies for retriever in self.walk())
        return self.pipeline.cacheable and not any(files and files.stamps for files in dependencies)

    def prepare(self) -> Retriever:
        """Build every index and load every model now, instead of at the first search."""
        for retriever in self.walk():
            retriever.stage.get_ranker()
        _ = self.analyzer
        return self

    def create_context(self, query: str | Query) -> SearchContext:
        query = query if isinstance(query, Query) else Query(query)
        allowed = build_page_mask(self.corpus, query.filters)
        if allowed is not None and (pages := self._outdated_symbols.find_named_pages(query.text)):
            wider_mask = build_page_mask(self.corpus, replace(query.filters, include_deprioritized=True))
            allowed = allowed.copy()
            allowed[pages] = True if wider_mask is None else wider_mask[pages]
        return SearchContext(query, allowed)

    def copy_context(self, context: SearchContext, cache_policy: CachePolicy) -> SearchContext:
        """The copy shares `context.memo`, unless a user's stage may use one key for several settings."""
        return replace(context, cache_policy=cache_policy, memo=context.memo if self._is_built_in else {})

    @cached_property
    def _is_built_in(self) -> bool:
        return all(stage.definition.built_in for stage in self.pipeline.walk())

    def get_page_ids(self, ranking: Ranking) -> list[str]:
        page_ids = self.corpus.snapshot.ids
        return [page_ids[page] for page in ranking.pages.tolist()]

    def rank(self, context: SearchContext) -> StageResult:
        return self.rank_batch([context])[0]

    def rank_batch(self, contexts: Sequence[SearchContext]) -> list[StageResult]:
        """`contexts` have one cache policy. A stage that a pipeline holds twice runs once for each."""
        if pending := [context for context in contexts if self not in context.results]:
            for context, result in zip(pending, self._execute(pending), strict=True):
                context.results[self] = result
        return [context.results[self] for context in contexts]

    def run_query_set(
        self, queries: Iterable[str | Query | SearchContext], *, save: bool = True
    ) -> list[StageResult]:
        """Cached results for a measurement, in which falling back is an error.

        Calls that are given the same contexts share the queries' terms and vectors. If the contexts already
        have the cache policy that `save` selects, they also keep every stage's results.
        """
        policy = CachePolicy.WRITE_RESULTS if save else CachePolicy.READ_RESULTS
        contexts = (
            query if isinstance(query, SearchContext) else self.create_context(query) for query in queries
        )
        return self.rank_batch(
            [item if item.cache_policy is policy else self.copy_context(item, policy) for item in contexts]
        )

    def run(self, queries: Iterable[str | Query | SearchContext], *, save: bool = True) -> list[Ranking]:
        """The rankings of `run_query_set`."""
        return [result.ranking for result in self.run_query_set(queries, save=save)]

    def measure_cost(self, query: str | Query) -> Cost:
        """Time one uncached search. A cached LLM call is not repeated, but charged its original duration."""
        context = replace(self.prepare().create_context(query), cache_policy=CachePolicy.BYPASS)
        start_time = time.perf_counter()
        self.rank(context)
        seconds = time.perf_counter() - start_time
        return Cost(seconds + context.llm_usage.replayed_seconds, context.llm_usage.tokens)

    def _execute(self, contexts: Sequence[SearchContext]) -> Iterable[StageResult]:
        if self.pipeline.traits.rewrites_query:
            return self._rank_rewritten(contexts)
        if any(context.query.phrasings for context in contexts) and self._runs_per_phrasing:
            return self._rank_phrasings(contexts)
        requests = self._build_requests(contexts)
        return map(self._inherit, self._load_or_compute(requests), requests, strict=True)

    @cached_property
    def _runs_per_phrasing(self) -> bool:
        """An expensive stage runs once, on the fusion of what its input finds for each phrasing."""
        traits = [stage.traits for stage in self.pipeline.walk()]
        return not self.inputs or not any(trait.expensive or trait.rewrites_query for trait in traits)

    def _rank_phrasings(self, contexts: Sequence[SearchContext]) -> Iterator[StageResult]:
        groups = [context.split_phrasings() for context in contexts]
        self.rank_batch([member for group in groups for member in group])
        for context, group in zip(contexts, groups, strict=True):
            results = [member.results[self] for member in group]
            fused = fuse_phrasings(results) if len(results) > 1 else results[0]
            yield self.stage.normalize_output(fused, RankRequest(context, (), self.pipeline.depth))

    def _rank_rewritten(self, contexts: Sequence[SearchContext]) -> Iterator[StageResult]:
        rewrites = self._load_or_compute(
            [RankRequest(context, (), self.pipeline.depth) for context in contexts]
        )
        rewritten_contexts = [
            replace(context, query=context.query.add_phrasings(rewrite.features["phrasings"]))
            for context, rewrite in zip(contexts, rewrites, strict=True)
        ]
        for result in self.inputs[0].rank_batch(rewritten_contexts):
            yield result._replace(ranking=result.ranking.take(slice(self.pipeline.depth)))

    def _build_requests(self, contexts: Sequence[SearchContext]) -> list[RankRequest]:
        depth, input_count = self.pipeline.depth, len(self.inputs)
        if self.pipeline.traits.lazy_inputs:
            return [
                RankRequest(context, Rows(input_count, partial(self._get_input, context)), depth)
                for context in contexts
            ]
        self._rank_inputs(contexts)
        return [
            RankRequest(context, [self._get_input(context, index) for index in range(input_count)], depth)
            for context in contexts
        ]

    def _rank_inputs(self, contexts: Sequence[SearchContext]) -> None:
        """Models and FAISS release the GIL, so a second thread ranks the other inputs meanwhile."""
        parallel_inputs, future = self._parallel_inputs, None
        is_search = contexts and contexts[0].cache_policy not in _QUERY_SET_POLICIES
        # Once the main thread has ended, a pool accepts no work.
        if parallel_inputs and is_search and threading.main_thread().is_alive():
            future = _get_thread_pool().submit(_rank_all, parallel_inputs, contexts)
        try:
            _rank_all([item for item in self.inputs if item not in parallel_inputs], contexts)
        finally:
            if future and not future.cancel():
                future.result()
        _rank_all(parallel_inputs, contexts)

    @cached_property
    def _parallel_inputs(self) -> list[Retriever]:
        """The thread-safe inputs without a model, if another input has one."""
        if not any(stage.traits.model for retriever in self.inputs for stage in retriever.pipeline.walk()):
            return []
        return [
            retriever
            for retriever in self.inputs
            if all(stage.traits.thread_safe and not stage.traits.model for stage in retriever.pipeline.walk())
        ]

    def _get_input(self, context: SearchContext, index: int) -> StageResult:
        """The result of input `index`, with the chunk indexes of this stage's chunker."""
        retriever = self.inputs[index]
        result: StageResult = context.results.get(retriever) or retriever.rank(context)
        if retriever.corpus is self.corpus:
            return result
        remap = partial(remap_chunks, source=retriever.corpus, target=self.corpus)
        return result._replace(
            ranking=result.ranking._replace(chunks=remap(result.ranking.chunks)),
            passages=tuple(signal._replace(chunks=remap(signal.chunks)) for signal in result.passages),
        )

    def _load_or_compute(self, requests: Sequence[RankRequest]) -> list[StageResult]:
        policy = requests[0].context.cache_policy
        if policy not in _QUERY_SET_POLICIES:
            return list(self.stage.compute_results(requests))
        from docmcp_lab.retrieval.execution.result_cache import ResultCache

        # A rewriter runs before its input, on which its phrasings do not depend.
        pipeline = replace(self.pipeline, inputs=()) if self.pipeline.traits.rewrites_query else self.pipeline
        result_cache = ResultCache(self.corpus, pipeline.key)
        cached_results = result_cache.load([request.context.query for request in requests])
        misses = [request for request, result in zip(requests, cached_results, strict=True) if result is None]
        outputs = self.stage.compute_results(misses) if misses else ()
        computed = list(track_progress(outputs, self.pipeline.name, total=len(misses), unit="queries"))
        for note in (note for result in computed for note in result.notes):
            raise ModelError(f"A measurement cannot use a fallback. {note}")
        if policy is CachePolicy.WRITE_RESULTS and self.cacheable:
            result_cache.save([request.context.query for request in misses], computed)
        remaining = iter(computed)
        return [result or next(remaining) for result in cached_results]

    def _inherit(self, result: StageResult, request: RankRequest) -> StageResult:
        """Add the passages, features and notes of the inputs that have run."""
        if not self.inputs:
            return result
        results = request.context.results
        parts = [request.inputs[index] for index, item in enumerate(self.inputs) if item in results]
        if weights := self.pipeline.settings.get(self.pipeline.traits.weights_setting):
            parts = list(map(StageResult.scale_passages, parts, weights, strict=True))
        parts.append(result)
        return StageResult(
            result.ranking,
            tuple(signal for part in parts for signal in part.passages),
            {name: value for part in parts for name, value in part.features.items()},
            tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        )


def _rank_all(retrievers: Iterable[Retriever], contexts: Sequence[SearchContext]) -> None:
    for retriever in retrievers:
        retriever.rank_batch(contexts)
