"""A query's keyword terms, with spelling correction from the corpus's vocabulary."""

import re
from functools import cached_property, lru_cache
from itertools import compress, groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from docmcp_lab.core.storage.arrays import Array, Strings, compute_offsets, expand_ranges
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.index.inverted_index import open_keyword_index
from docmcp_lab.retrieval.index.postings import hash_pairs, hash_terms, load_spellings, load_token_stream
from docmcp_lab.retrieval.query import SearchContext
from docmcp_lab.retrieval.text.tokenizer import Terms, Tokenizer, fold_word, split_phrase

_MIN_CORRECTED_LENGTH = 5
_MAX_CORRECTIONS = 8
# Numbers, and inflected words of ordinary prose.
_NOT_A_NAME = re.compile(r"[\d.-]+|.{1,2}|[A-Z]?[a-z]+(?:ing|ed|ly|ions?|ness|ful|able)")
_NAME_PREPOSITIONS = frozenset({"for", "from", "in", "on", "use", "using", "via", "with"})
_MAX_SHORT_QUERY_WORDS = 6
# A smaller corpus lacks so many ordinary words that a missing lower-case word is no evidence.
_MIN_CHUNKS_FOR_PLAIN_WORDS = 500


class AnalyzedQuery(NamedTuple):
    terms: Array
    pairs: Array
    # For each of `terms`, the number of chunks that hold it: in all, and with a row for each segment.
    chunk_frequencies: Array
    segment_frequencies: Array
    # The possible names that the corpus lacks, and the share of the query's words that they make up.
    # A word that spelling correction has replaced is named, but not counted.
    unknown_words: tuple[str, ...] = ()
    unknown_share: float = 0.0

    @property
    def known_share(self) -> float:
        """The share of the terms that the corpus holds."""
        return np.count_nonzero(self.chunk_frequencies) / max(len(self.terms), 1)


class QueryAnalyzer:
    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._get_terms = lru_cache(4096)(Tokenizer(corpus.language).get_terms)
        self._index = open_keyword_index(corpus)
        self._segment_spellings = [load_spellings(segment, corpus.language) for segment in corpus.segments]

    def __call__(self, context: SearchContext) -> AnalyzedQuery:
        return context.get_or_compute(
            (QueryAnalyzer, self._corpus), lambda: self._analyze(context.query.text)
        )

    def _analyze(self, text: str) -> AnalyzedQuery:
        words = split_phrase(text)
        word_terms = list(map(self._get_terms, words))
        query = self._look_up_terms(word_terms)
        if query.chunk_frequencies.all():
            return query
        unknown_keys = query.terms[query.chunk_frequencies == 0].tolist()
        out_of_vocabulary_indexes = [
            index
            for index, (word, terms) in enumerate(zip(words, word_terms, strict=True))
            if len(word) >= _MIN_CORRECTED_LENGTH
            and word.isalpha()
            and len(terms.parts) == 1
            and hash_terms(terms.parts).item() in unknown_keys
        ]
        content_word_count = sum(bool(terms.parts) for terms in word_terms)
        unknown_terms = {
            index: terms
            for index, terms in enumerate(word_terms)
            if _may_be_name(words, index, content_word_count)
            and _is_unknown(words[index], terms, unknown_keys)
        }
        for index in out_of_vocabulary_indexes[:_MAX_CORRECTIONS]:
            word_terms[index] = self._get_terms(self._correct_spelling(words[index]))
        query = self._look_up_terms(word_terms) if out_of_vocabulary_indexes else query
        uncorrected = [index for index, terms in unknown_terms.items() if word_terms[index] == terms]
        if len(self._corpus.chunks) < _MIN_CHUNKS_FOR_PLAIN_WORDS:
            uncorrected = [index for index in uncorrected if not _is_plain_word(words, index)]
        return query._replace(
            unknown_words=tuple(dict.fromkeys(words[index] for index in unknown_terms)),
            unknown_share=len(uncorrected) / max(content_word_count, 1),
        )

    def _look_up_terms(self, word_terms: list[Terms]) -> AnalyzedQuery:
        parts = hash_terms(part for terms in word_terms for part in terms.parts)
        other_terms = [whole for terms in word_terms for whole in terms.wholes]
        if not len(parts) or len(word_terms) <= 2:
            # In `with` or `for loop`, the stop word is the subject of the query.
            for terms in word_terms:
                other_terms += terms.stop_words if len(word_terms) > 1 or not terms.parts else ()
        keys = _sort_distinct(np.concatenate((parts, hash_terms(other_terms))))
        frequencies = self._index.get_document_frequencies(keys)
        return AnalyzedQuery(keys, _sort_distinct(hash_pairs(parts)), frequencies.sum(axis=0), frequencies)

    def _correct_spelling(self, word: str) -> str:
        from rapidfuzz import process
        from rapidfuzz.distance import OSA

        word = fold_word(word)
        # The first letter is rarely mistyped, and requiring it prevents most false corrections.
        candidates = self._spellings.get(word[0], "").split()
        match = process.extractOne(
            word, candidates, scorer=OSA.distance, score_cutoff=1 if len(word) < 9 else 2
        )
        return match[0] if match else word

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """The words of the live chunks by their first letter, sorted, and joined to save memory."""
        spellings = {
            word for index in range(len(self._corpus.segments)) for word in self._list_live_words(index)
        }
        groups = groupby(sorted(spellings - {""}), itemgetter(0))
        return {initial: " ".join(words) for initial, words in groups}

    def _list_live_words(self, segment_index: int) -> list[str]:
        arrays = self._segment_spellings[segment_index]
        words = Strings(arrays, "spellings")[0].split(" ")
        deleted = ~self._corpus.chunk_map.get_live_mask(segment_index)
        if not deleted.any():
            return words
        stream = load_token_stream(self._corpus.segments[segment_index], self._corpus.language, titles=False)
        sizes = stream["words_per_text"]
        deleted_words = stream["words"][expand_ranges(compute_offsets(sizes)[:-1][deleted], sizes[deleted])]
        deleted_counts = np.bincount(deleted_words, minlength=len(stream["terms_per_word"]))
        return list(compress(words, arrays["counts"] > deleted_counts[arrays["word_ids"]]))


def _sort_distinct(keys: Array) -> Array:
    """As `np.unique`, which is slower on a few keys, and imports `numpy.ma` at the first search."""
    return np.array(sorted(set(keys.tolist())), keys.dtype)


def _may_be_name(words: list[str], index: int, content_word_count: int) -> bool:
    """In a long question, a lower-case word is usually prose, unless it follows a word such as "using"."""
    word = words[index]
    if not word.isascii() or _NOT_A_NAME.fullmatch(word):
        return False
    follows_preposition = index > 0 and words[index - 1].lower() in _NAME_PREPOSITIONS
    is_short_query = content_word_count <= _MAX_SHORT_QUERY_WORDS
    return not _is_plain_word(words, index) or follows_preposition or is_short_query


def _is_plain_word(words: list[str], index: int) -> bool:
    """Whether the word has only lower-case letters, apart from a capital that starts the query."""
    word = words[index]
    return word.isalpha() and (word if index else word[1:]).islower()


def _is_unknown(word: str, terms: Terms, unknown_keys: list[int]) -> bool:
    """A dotted or hyphenated name needs only its parts to be known."""
    required_terms = terms.parts if "." in word or "-" in word else terms.wholes[:1] or terms.parts
    return any(key in unknown_keys for key in hash_terms(required_terms).tolist())
