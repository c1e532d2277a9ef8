"""Normalises what a stage returns, and lets a retriever rescore candidates."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.contracts import Ranker, RankRequest, ScoredChunks, StageResult
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.query import SearchContext
from docmcp_lab.retrieval.ranking import NO_CHUNK, Ranking, convert_to_ranking, sort_pages


def normalize_output(
    output: object, corpus: Corpus, allowed: Array | None, depth: int, *, infer_passages: bool
) -> StageResult:
    """Sort, filter and cut a stage's output. With `infer_passages`, its chunk scores become passages."""
    entries = convert_to_ranking(
        output.ranking if isinstance(output, StageResult) else output, corpus, allowed, depth
    )
    ranking = sort_pages(entries, len(corpus.pages), allowed, depth)
    _, passages, features, notes = output if isinstance(output, StageResult) else StageResult(ranking)
    if infer_passages and not passages and len(entries.chunks) and entries.chunks.min() != NO_CHUNK:
        passages = (ScoredChunks(entries.chunks, entries.scores),)
    return StageResult(ranking, passages, features, notes)


class CandidateRanker(Ranker):
    """Makes a retriever rescore its input's pages. Those that it does not match follow, in their order."""

    def __init__(self, retriever: Ranker, corpus: Corpus) -> None:
        self._retriever = retriever
        self._corpus = corpus

    def rank_batch(self, requests: Sequence[RankRequest]) -> Iterable[object]:
        for request in requests:
            candidates = request.inputs[0].ranking
            yield self._rescore(request.context, candidates) if len(candidates.pages) else candidates

    def _rescore(self, context: SearchContext, candidates: Ranking) -> StageResult:
        allowed, depth = np.zeros(len(self._corpus.pages), bool), len(candidates.pages)
        allowed[candidates.pages] = True
        (output,) = self._retriever.rank_batch([RankRequest(replace(context, allowed=allowed), (), depth)])
        result = normalize_output(output, self._corpus, allowed, depth, infer_passages=True)
        matches = result.ranking
        if not len(matches.pages):
            return result._replace(ranking=candidates)
        others = candidates.take(~np.isin(candidates.pages, matches.pages))
        others = others.with_scores(np.full(len(others.pages), min(matches.scores[-1], 0)))
        return result._replace(ranking=Ranking(*map(np.concatenate, zip(matches, others, strict=True))))
