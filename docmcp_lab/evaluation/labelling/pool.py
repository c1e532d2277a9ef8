"""Pooling: the candidates to judge for a query are the top pages of several retrievers."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from docmcp_lab.core.errors import InputError
from docmcp_lab.evaluation.queries.query_set import Label
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.index.chunks import Chunk
from docmcp_lab.retrieval.passages.matching import find_best_chunks
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.ranking import NO_CHUNK, Ranking
from docmcp_lab.retrieval.search_engine import Sets
from docmcp_lab.retrieval.stages.combiners.fuse import fuse
from docmcp_lab.retrieval.stages.retrievers.bm25 import bm25
from docmcp_lab.retrieval.stages.retrievers.dense import dense

POOL_DEPTH = 5
Pipelines = Mapping[str, Pipeline] | Sequence[Pipeline] | None


class Candidate(NamedTuple):
    """A page's best passage, and its rank in each retriever that put it in the pool."""

    passage: Chunk
    ranks: dict[str, int]


class Pool:
    def __init__(self, engine: Engine, pipelines: Pipelines, sets: Sets) -> None:
        named = pipelines or {"keywords": bm25(), "meaning": dense(), "lab": engine.pipeline}
        if isinstance(named, Pipeline):
            named = [named]
        if not isinstance(named, Mapping):
            named = {repr(pipeline): pipeline for pipeline in named}
        self._engine, self._sets = engine, sets
        with engine.store.begin_read():
            self._retrievers = {
                name: engine.get_retriever(pipeline, sets) for name, pipeline in named.items()
            }
            self._keyword_retriever = engine.get_retriever(bm25(), sets)
        self._corpus = self._keyword_retriever.corpus
        self.snapshot, self.language = self._corpus.snapshot, self._corpus.language
        for retriever in (self._keyword_retriever, *self._retrievers.values()):
            retriever.prepare()

    def get_candidates(self, text: str) -> list[Candidate]:
        """Sort by best rank, then by the number of retrievers that returned the page, fewest first."""
        entries: dict[int, Candidate] = {}
        context = self._keyword_retriever.create_context(text)
        for name, retriever in self._retrievers.items():
            top_ranking = retriever.run([context])[0].take(slice(POOL_DEPTH))
            for rank, index in enumerate(find_best_chunks(retriever.corpus, text, top_ranking), 1):
                passage = retriever.corpus.chunks[index]
                entries.setdefault(passage.page, Candidate(passage, {})).ranks[name] = rank
        return sorted(entries.values(), key=lambda entry: (min(entry.ranks.values()), len(entry.ranks)))

    def measure_disagreement(self, texts: Sequence[str]) -> list[float]:
        """Score how differently the retrievers rank each query. High scores help to distinguish them."""
        contexts = list(map(self._keyword_retriever.create_context, texts))
        runs = [retriever.run(contexts) for retriever in self._retrievers.values()]
        return [_sum_rank_distances(rankings) for rankings in zip(*runs, strict=True)]

    def find_pages(self, text: str) -> list[str]:
        """Return the id of the page that `text` names, or else the ids of the best keyword matches."""
        ranking = self._keyword_retriever.rank(self._keyword_retriever.create_context(text)).ranking
        return self.resolve_name(text) or self._keyword_retriever.get_page_ids(
            ranking.take(slice(POOL_DEPTH))
        )

    def resolve_name(self, name: str) -> list[str]:
        return self._engine.store.find_page_ids(name, self.snapshot.scope)

    def get_passages(self, text: str, page_ids: Iterable[str]) -> list[Chunk]:
        """Return the best passage for `text` in each of `page_ids` that exists."""
        ids, corpus = self.snapshot.ids, self._corpus
        positions = ((bisect_left(ids, page_id), page_id) for page_id in page_ids)
        indexes = [index for index, page_id in positions if index < len(ids) and ids[index] == page_id]
        pages = np.array(indexes, np.intp)
        ranking = Ranking(pages, np.zeros(len(pages)), np.full(len(pages), NO_CHUNK))
        return [corpus.chunks[index] for index in find_best_chunks(corpus, text, ranking)]

    def judge_candidates(self, judge: Pipeline, texts: Sequence[str]) -> list[list[Label]]:
        """Assign grade 1 to each pooled page that `judge` keeps, and 0 to each that it drops."""
        if not isinstance(judge, Pipeline) or judge.inputs:
            raise InputError(f"judge={judge!r} must be a single stage, such as llm_filter().")
        inputs = [retriever.pipeline.top(POOL_DEPTH) for retriever in self._retrievers.values()]
        union = fuse(*inputs, method="rrf")
        union = union.top(int(judge.traits.candidate_count or union.depth))
        pooled, filtered = (
            self._engine.get_retriever(stage, self._sets) for stage in (union, union >> judge)
        )
        return [
            [
                Label(page, int(page in filtered.get_page_ids(after)), "model")
                for page in pooled.get_page_ids(before)
            ]
            for before, after in zip(pooled.run(texts), filtered.run(texts), strict=True)
        ]


def _sum_rank_distances(rankings: Sequence[Ranking]) -> float:
    """Sum the L1 distance between reciprocal ranks over all pairs of `rankings`."""
    top_pages = [ranking.pages[:POOL_DEPTH].tolist() for ranking in rankings]
    reciprocal_ranks = [{page: 1 / rank for rank, page in enumerate(pages, 1)} for pages in top_pages]
    return sum(
        abs(first.get(page, 0) - second.get(page, 0))
        for first, second in combinations(reciprocal_ranks, 2)
        for page in first | second
    )
