"""The IDF of a query's terms, taken from the sets that the query is probably about."""

import numpy as np

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.index.corpus import Corpus

# Each set's statistics include this many average units, which dominate in a set of a few pages.
_PRIOR_UNIT_COUNT = 100
# A set's weights scale with this power of its likelihood. benchmarks/merged_sets.py evaluates it.
LIKELIHOOD_EXPONENT = 0.15


def compute_idf(document_frequency: Array, unit_count: int) -> Array:
    """Lucene's form, which is never negative."""
    idf: Array = np.log1p((unit_count - document_frequency + 0.5) / (document_frequency + 0.5))
    return idf


class TermWeights:
    """A word that is rare in the lab but on most pages of one set identifies that set, and no page in it.

    So each set's IDF counts by the query's likelihood under its terms. With one set, this is the plain IDF.
    """

    def __init__(self, corpus: Corpus, unit_lengths: Array, over: str) -> None:
        set_ranges = corpus.snapshot.set_ranges
        bounds = np.array([0, *(pages.stop for pages in set_ranges.values())])
        bounds = corpus.first_chunk[bounds] if over == "chunks" else bounds
        set_names = [segment.set_name for segment in corpus.snapshot.segments]
        self._segments_of_set = np.equal.outer(list(set_ranges), set_names).astype(np.float64)
        self._unit_count = len(unit_lengths)
        self._set_sizes = np.diff(bounds)[:, None] + _PRIOR_UNIT_COUNT
        prior_length = _PRIOR_UNIT_COUNT * (unit_lengths.mean() or 1)
        self._set_lengths = np.add.reduceat(unit_lengths, bounds[:-1], dtype=np.int64)[:, None] + prior_length

    def compute(self, frequencies: Array) -> Array:
        """The weight at `[segment, term]`, given the number of that segment's units that hold the term."""
        totals = frequencies.sum(axis=0)
        if len(self._set_sizes) == 1:
            return compute_idf(totals, self._unit_count)[None].repeat(len(frequencies), 0)
        counts = self._segments_of_set @ frequencies + totals * (_PRIOR_UNIT_COUNT / self._unit_count)
        log_rates = np.log(counts[:, totals > 0] / self._set_lengths)
        # The terms of a query are not independent, so the evidence grows slower than their number.
        log_likelihoods = log_rates.sum(axis=1) / max(log_rates.shape[1], 1) ** 0.5
        likelihoods = np.exp(log_likelihoods - log_likelihoods.max())
        idf = likelihoods @ compute_idf(counts * (self._unit_count / self._set_sizes), self._unit_count)
        return np.outer(likelihoods**LIKELIHOOD_EXPONENT @ self._segments_of_set, idf / likelihoods.sum())
