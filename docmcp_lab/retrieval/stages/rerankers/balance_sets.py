"""In a search of several sets, prefers those that the query names, and offsets the advantage of size."""

import re

import numpy as np

from docmcp_lab.core.validation import validate_range
from docmcp_lab.retrieval.contracts import Ranker, TextRanker, Traits
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.pipeline import stage
from docmcp_lab.retrieval.ranking import Ranking

_WORD = re.compile(r"[^\W_]+")
# The words that follow a library's name in `httpx-docs`, `ray-2.9` or "pandas API reference".
_GENERIC_SUFFIX = re.compile(r"(?: (?:api|docs?|documentation|guides?|manual|reference|v?\d+))+ $")
# Bounds the bonus of a set of a few pages, such as a README, which is the subject of few queries.
_PRIOR_PAGE_COUNT = 100


@stage(traits=Traits(thread_safe=True, cost_free_settings=("named", "size")))
def balance_sets(corpus: Corpus, *, named: float = 2.0, size: float = 0.3) -> Ranker:
    """Raises the scores of each set that the query names, and of smaller sets. One set keeps its ranking.

    In standard deviations of the incoming scores, a named set gains `named`, and each set gains `size` times
    the logarithm of how many times more pages the largest set has, with 100 added to both counts.
    """
    validate_range("named", named, 0, 1000)
    validate_range("size", size, 0, 1000)
    set_ranges, metadata = corpus.snapshot.set_ranges, corpus.snapshot.about
    if len(set_ranges) == 1:
        return TextRanker(lambda query, ranking: ranking)
    page_counts = np.array([pages.stop - pages.start for pages in set_ranges.values()])
    padded_counts = page_counts + _PRIOR_PAGE_COUNT
    end_pages, size_bonuses = page_counts.cumsum(), size * np.log(padded_counts.max() / padded_counts)
    names_by_set = [_list_library_names(name, metadata[name].title) for name in set_ranges]

    @TextRanker
    def rank(query: str, ranking: Ranking) -> Ranking:
        if len(ranking.pages) < 2:
            return ranking
        query_words = _normalize_words(query)
        is_named = np.array([any(name in query_words for name in names) for names in names_by_set])
        bonuses = (size_bonuses + named * is_named)[end_pages.searchsorted(ranking.pages, "right")]
        return ranking.with_scores(ranking.scores + (ranking.scores.std() or 1.0) * bonuses)

    return rank


def _list_library_names(*labels: str) -> set[str]:
    names = (_GENERIC_SUFFIX.sub(" ", _normalize_words(label)) for label in labels)
    return {name for name in names if name.strip()}


def _normalize_words(text: str) -> str:
    """Each word has a space on both sides, so that a substring test matches only whole words."""
    return f" {' '.join(_WORD.findall(text.casefold()))} "
