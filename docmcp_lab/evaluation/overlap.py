"""Term overlap between a query and a page. High overlap favors keyword search."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cache, lru_cache

from docmcp_lab.retrieval.text.tokenizer import Tokenizer, split_words

_get_tokenizer = cache(Tokenizer)


def compute_term_overlap(query: str, text: str, language: str = "en") -> float:
    """Return the fraction of the distinct terms of `query` that occur in `text`."""
    query_terms = extract_terms(query, language)
    return len(query_terms & extract_terms(text, language)) / len(query_terms) if query_terms else 0.0


@lru_cache(1024)
def extract_terms(text: str, language: str = "en") -> frozenset[str]:
    """Return the stems of the words and identifier parts in `text`, without stop words."""
    tokenizer = _get_tokenizer(language)
    return frozenset(part for word in set(split_words(text)) for part in tokenizer.get_terms(word).parts)


class IdfWeights:
    """Inverse document frequency of each term of a corpus.

    A long page contains most terms of any question about it, so only rare shared terms indicate copying.
    """

    def __init__(self, pages: Iterable[str], language: str = "en") -> None:
        self._language = language
        self._document_frequency: Counter[str] = Counter()
        self._page_count = 0
        for text in pages:
            self._document_frequency.update(extract_terms(text, language))
            self._page_count += 1

    def compute_overlap(self, query: str, text: str) -> float:
        """Sum the normalized IDF of the shared terms: 1 for a term in one page, 0 for one in all pages."""
        shared_terms = extract_terms(query, self._language) & extract_terms(text, self._language)
        idf = (math.log2(self._page_count / (self._document_frequency[term] or 1)) for term in shared_terms)
        return sum(idf) / math.log2(max(self._page_count, 2))

    def find_shared_words(self, query: str, text: str) -> list[str]:
        """Return the words of `query` that occur in `text`, by descending IDF."""
        weights = {word: self.compute_overlap(word, text) for word in split_words(query)}
        return sorted(filter(weights.__getitem__, weights), key=lambda word: -weights[word])
