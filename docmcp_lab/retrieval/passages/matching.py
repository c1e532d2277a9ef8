"""Matching a query's words in a few texts, without an index."""

import re

from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.ranking import NO_CHUNK, Ranking
from docmcp_lab.retrieval.text.language import ENGLISH_STOP_WORDS

_MAX_CHUNKS_PER_PAGE = 200
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\W_\u3040-\u9fff]+")
_IDENTIFIER = re.compile(r"[^\W_]+(?:[_-][^\W_]+)+")


def find_best_chunks(corpus: Corpus, query: str, ranking: Ranking) -> list[int]:
    """Each page's best chunk: the one that a stage chose, or else the one with most of the query's words."""
    chunks: list[int] = ranking.chunks.tolist()
    for index, page in enumerate(ranking.pages.tolist()):
        if chunks[index] == NO_CHUNK:
            match_counts = count_chunk_matches(corpus, page, extract_stems(query))
            chunks[index] = max(match_counts, key=match_counts.__getitem__)
    return chunks


def count_chunk_matches(corpus: Corpus, page: int, stems: set[str]) -> dict[int, int]:
    """For each chunk of `page`, how many of `stems` it contains."""
    chunks = range(*corpus.first_chunk[page : page + 2])[:_MAX_CHUNKS_PER_PAGE]
    return {chunk: sum(map(corpus.chunks[chunk].text.lower().__contains__, stems)) for chunk in chunks}


def extract_stems(query: str) -> set[str]:
    """Lower-case prefixes of the words of `query`, which match their inflections as substrings."""
    words = _WORD.findall(query.lower())
    return {word[: max(4, len(word) - 3)] for word in set(words) - ENGLISH_STOP_WORDS or words}


def extract_identifiers(query: str) -> set[str]:
    """The lower-case compound names in `query`, such as `max_retries`."""
    return set(_IDENTIFIER.findall(query.lower()))
