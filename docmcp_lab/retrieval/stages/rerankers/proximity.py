"""Query terms that stand close together, in any order (after Metzler and Croft 2005)."""

import numpy as np

from docmcp_lab.core.validation import validate_range
from docmcp_lab.retrieval.contracts import FunctionRanker, Ranker, RankRequest, Traits
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.index.inverted_index import TermSequences, open_keyword_index
from docmcp_lab.retrieval.index.query_analyzer import QueryAnalyzer
from docmcp_lab.retrieval.index.term_weights import TermWeights
from docmcp_lab.retrieval.passages.matching import find_best_chunks
from docmcp_lab.retrieval.pipeline import stage
from docmcp_lab.retrieval.ranking import Ranking

# Steeper than in BM25, so that two common words do not outweigh a rare one.
_IDF_EXPONENT = 1.5
_MAX_TERMS = 32
# Keeps the incoming order among passages that hold the same terms.
_TIE_BREAK = 0.05


@stage(traits=Traits(thread_safe=True))
def proximity(corpus: Corpus, *, window: int = 8) -> Ranker:
    """Rescores each page by the IDF of the query's terms that one `window` of its passage holds."""
    validate_range("window", window, 1, 1000)
    sequences, analyze = TermSequences(corpus), QueryAnalyzer(corpus)
    term_weights = TermWeights(corpus, open_keyword_index(corpus).get_unit_lengths(), "chunks")

    @FunctionRanker
    def rank(request: RankRequest, ranking: Ranking) -> Ranking:
        query = analyze(request.context)
        known_mask = query.chunk_frequencies > 0
        terms = query.terms[known_mask]
        if not len(terms) or not len(ranking.pages):
            return ranking
        weights = term_weights.compute(query.segment_frequencies).max(axis=0)[known_mask] ** _IDF_EXPONENT
        rarest = np.argsort(-weights, kind="stable")[:_MAX_TERMS]
        chunks = np.array(find_best_chunks(corpus, request.text, ranking))
        chunk_terms, chunk_sizes = sequences.read(chunks)
        matches = chunk_terms == terms[rarest, None].astype(chunk_terms.dtype)
        match_indexes = np.flatnonzero(matches.any(axis=0))
        chunk_of_match = chunk_sizes.cumsum().searchsorted(match_indexes, "right")
        positions = match_indexes + chunk_of_match * window
        last_seen = np.maximum.accumulate(np.where(matches[:, match_indexes], positions, -window), axis=1)
        window_scores = np.zeros(len(chunks))
        np.maximum.at(
            window_scores,
            chunk_of_match,
            (weights[rarest, None] * (positions - last_seen < window)).sum(axis=0),
        )
        input_scores = (ranking.scores - ranking.scores[-1]) / (np.ptp(ranking.scores) or 1.0)
        return Ranking(ranking.pages, window_scores / weights.max() + _TIE_BREAK * input_scores, chunks)

    return rank
