"""Scores the blocks of the best chunks by how likely each is to hold the answer."""

from collections import Counter
from itertools import compress
from typing import NamedTuple

import numpy as np

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.core.text.tokens import convert_tokens_to_bytes, truncate_text
from docmcp_lab.retrieval.contracts import ScoredChunks, StageResult
from docmcp_lab.retrieval.fusion import standardize_scores
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.passages.blocks import (
    ELLIPSIS,
    split_blocks,
)
from docmcp_lab.retrieval.passages.candidates import Candidate, list_candidates
from docmcp_lab.retrieval.passages.matching import count_chunk_matches, extract_identifiers, extract_stems
from docmcp_lab.retrieval.query import Query
from docmcp_lab.retrieval.ranking import NO_CHUNK

# The features of a block, and their weights in its log-odds. benchmarks/answers.py fits them.
WEIGHTS = {
    "chunk score": 0.87,
    "page score": 0.49,
    "query words": 2.9,
    "log size": 0.66,
    "log position": -0.7,
    "is code": -3.69,
}
_SIGNAL_DEPTH = 100
_MAX_STEMS = 40
# Text that this many candidate pages share, and that has no word of the query, is boilerplate.
_MIN_BOILERPLATE_PAGES = 4


class ScoredBlocks(NamedTuple):
    """`features` has a row for each candidate and a column for each of WEIGHTS."""

    candidates: list[Candidate]
    features: Array

    @property
    def scores(self) -> Array:
        scores: Array = self.features @ np.array(list(WEIGHTS.values()))
        return scores


def score_chunks(result: StageResult, corpus: Corpus, query: Query, limit: int) -> tuple[Array, Array]:
    """The scored chunks of the best `limit` pages, best first, with each one's chunk score and page score."""
    ranking = result.ranking.take(slice(limit))
    signals = [signal for signal in result.passages if len(signal.chunks) and signal.weight > 0]
    chosen_chunks = ranking.chunks[ranking.chunks != NO_CHUNK]
    total_weight = sum(signal.weight for signal in signals)
    chunks, scores, baseline = [chosen_chunks], [np.zeros(len(chosen_chunks))], 0.0
    if not signals:
        signals, total_weight = [_match_words(corpus, query, ranking.pages)], 1.0
    for signal in signals:
        standardized = _standardize_signal(signal.scores) * (signal.weight / total_weight)
        # A chunk that the signal did not score gets the signal's lowest score.
        lowest = min(standardized.min(), 0)
        chunks.append(signal.chunks)
        scores.append(standardized - lowest)
        baseline += lowest
    all_chunks = np.concatenate(chunks)
    page_scores = np.full(len(corpus.pages), np.nan)
    page_scores[ranking.pages] = _standardize_signal(result.ranking.scores)[:limit]
    in_ranking = ~np.isnan(page_scores[corpus.page_of_chunk[all_chunks]])
    unique_chunks, inverse = np.unique(all_chunks[in_ranking], return_inverse=True)
    chunk_scores = np.bincount(inverse, np.concatenate(scores)[in_ranking]) + baseline
    features = np.column_stack((chunk_scores, page_scores[corpus.page_of_chunk[unique_chunks]]))
    order = (-weigh_chunk_features(features)).argsort(kind="stable")
    return unique_chunks[order], features[order]


def weigh_chunk_features(features: Array) -> Array:
    scores: Array = features @ (WEIGHTS["chunk score"], WEIGHTS["page score"])
    return scores


def score_blocks(corpus: Corpus, query: Query, chunk_indexes: Array, chunk_features: Array) -> ScoredBlocks:
    """The blocks of `chunk_indexes` other than navigation and boilerplate, in the order of those chunks."""
    groups = list_candidates(corpus, chunk_indexes.tolist())
    candidates = [candidate for group in groups for candidate in group.candidates]
    word_shares = _match_query_words(query, [candidate.block.lowercase_text for candidate in candidates])
    features = np.column_stack(
        (
            chunk_features.repeat([len(group.candidates) for group in groups], axis=0),
            word_shares,
            np.reshape([row for group in groups for row in group.features], (-1, 3)),
        )
    )
    page_counts = Counter(text for text, _ in {(item.block.text, item.chunk.page) for item in candidates})
    if max(page_counts.values(), default=0) < _MIN_BOILERPLATE_PAGES:
        return ScoredBlocks(candidates, features)
    is_shared = np.array([page_counts[item.block.text] >= _MIN_BOILERPLATE_PAGES for item in candidates])
    is_content = ~is_shared | (word_shares > 0)
    return ScoredBlocks(list(compress(candidates, is_content)), features[is_content])


def extract_excerpt(markdown: str, query: str, max_tokens: int) -> str:
    """A preview of one chunk: all of it if it fits, or else from the block that best matches `query`."""
    texts = [block.text for block in split_blocks(markdown)]
    max_characters = convert_tokens_to_bytes(max_tokens)
    if sum(map(len, texts)) > max_characters:
        start = _match_query_words(Query(query), list(map(str.lower, texts))).argmax()
        texts = [ELLIPSIS, *texts[start:]] if start else texts
    return truncate_text("\n".join(texts), max_characters)


def _standardize_signal(scores: Array) -> Array:
    """`scores` on the scale that `standardize_scores` gives the best of them."""
    top_scores = np.sort(scores)[: -_SIGNAL_DEPTH - 1 : -1]
    if len(top_scores) < _SIGNAL_DEPTH:
        # Among a few scores, a small difference would otherwise span the whole scale.
        margin = max(np.ptp(top_scores), abs(top_scores[-1])) / len(top_scores)
        top_scores = np.append(top_scores, top_scores[-1] - margin)
    best, worst = standardize_scores(top_scores)[[0, -1]]
    spread = top_scores[0] - top_scores[-1]
    standardized: Array = worst + (scores - top_scores[-1]) * ((best - worst) / spread if spread else 0.0)
    return standardized


def _match_words(corpus: Corpus, query: Query, pages: Array) -> ScoredChunks:
    """The signal of a pipeline that scores only whole pages."""
    stems, match_counts = extract_stems(" ".join(query.texts)), dict[int, int]()
    for page in pages.tolist():
        match_counts |= count_chunk_matches(corpus, page, stems)
    return ScoredChunks(np.array(list(match_counts), np.intp), np.array(list(match_counts.values()), float))


def _match_query_words(query: Query, texts: list[str]) -> Array:
    """For each of `texts`, its IDF-weighted share of each phrasing's words. IDF is taken among `texts`."""
    shares = np.zeros(len(texts))
    for phrasing in query.texts:
        stems = sorted(extract_stems(phrasing) | extract_identifiers(phrasing))[:_MAX_STEMS]
        flags = bytes([stem in text for stem in stems for text in texts])
        matches = np.frombuffer(flags, np.uint8).reshape(len(stems), len(texts))
        frequencies = matches.sum(axis=1)
        idf = np.log1p(len(texts) / (frequencies + 0.5)) * (frequencies > 0)
        shares += idf @ matches / (idf.sum() or 1.0)
    return shares / len(query.texts)
