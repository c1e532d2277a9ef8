"""BM25 (Robertson and Zaragoza 2009), with the statistics of the live pages at query time."""

import numpy as np

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.core.validation import validate_choice, validate_range
from docmcp_lab.retrieval.contracts import FunctionRanker, Ranker, RankRequest, Traits
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.index.inverted_index import open_keyword_index
from docmcp_lab.retrieval.index.query_analyzer import QueryAnalyzer
from docmcp_lab.retrieval.index.term_weights import TermWeights
from docmcp_lab.retrieval.pipeline import stage


@stage(
    traits=Traits(
        thread_safe=True,
        cost_free_settings=("k1", "b"),
        tuning_values=(("k1", (0.6, 1.2, 2.0)), ("b", (0.4, 0.75, 1.0))),
    )
)
def bm25(
    corpus: Corpus, *, over: str = "chunks", pairs: bool = False, k1: float = 1.2, b: float = 0.75
) -> Ranker:
    """Keyword search `over` "chunks", "pages" or "titles" (with paths); `pairs` matches word pairs."""
    validate_choice("over", over, "chunks", "pages", "titles")
    validate_range("k1", k1, 0, 100)
    validate_range("b", b, 0, 1)
    index, analyze = open_keyword_index(corpus, over=over, pairs=pairs), QueryAnalyzer(corpus)
    lengths = index.get_unit_lengths()
    length_norm = (k1 * (1 - b + b * lengths / (lengths.mean() or 1))).astype(np.float32)
    term_weights = TermWeights(corpus, lengths, over)

    @FunctionRanker
    def rank(request: RankRequest) -> Array:
        query = analyze(request.context)
        postings = index.get_postings(query.pairs if pairs else query.terms)
        idf = term_weights.compute(postings.sizes)
        weights = (idf * (k1 + 1)).astype(np.float32).repeat(postings.sizes.ravel())
        weights *= postings.counts / (postings.counts + length_norm.take(postings.units))
        scores = np.zeros(len(length_norm), np.float32)
        np.add.at(scores, postings.units, weights)
        return scores

    return rank
