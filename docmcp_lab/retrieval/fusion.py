"""Fusion of rankings, by standardised score or by reciprocal rank (Cormack et al. 2009)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.contracts import StageResult
from docmcp_lab.retrieval.ranking import DEFAULT_DEPTH, NO_CHUNK, Ranking


class AlignedRankings(NamedTuple):
    """The pages of any input, ascending. `scores` and `chunks` have a row for each input."""

    pages: Array
    scores: Array
    chunks: Array


def fuse_rankings(
    rankings: Sequence[Ranking], weights: Array | None, *, method: str = "score", k: float = 60
) -> Ranking:
    """The weighted sum of each page's scores, unsorted."""
    pages, scores, chunks = align_rankings(rankings, method=method, k=k)
    weighted_scores = scores if weights is None else scores * weights[:, None]
    # For each page, take the chunk from the input with the highest weighted score.
    best_input_index = np.where(chunks == NO_CHUNK, -np.inf, weighted_scores).argmax(axis=0)
    return Ranking(pages, weighted_scores.sum(axis=0), chunks[best_input_index, np.arange(len(pages))])


def fuse_phrasings(results: Sequence[StageResult]) -> StageResult:
    """The mean of the phrasings' standardised scores, unsorted. Each feature takes its highest value."""
    ranking = fuse_rankings([result.ranking for result in results], np.full(len(results), 1 / len(results)))
    features: dict[str, float] = {}
    for name, value in (item for result in results for item in result.features.items()):
        features[name] = max(value, features.get(name, value))
    passages = tuple(signal for result in results for signal in result.passages)
    notes = tuple(dict.fromkeys(note for result in results for note in result.notes))
    return StageResult(ranking, passages, features, notes)


def align_rankings(rankings: Sequence[Ranking], *, method: str = "score", k: float = 60) -> AlignedRankings:
    """Each input's score for each page, on one scale. A page that an input lacks has 0."""
    input_pages, input_scores, input_chunks = zip(*rankings, strict=True)
    pages, columns = np.unique(np.concatenate(input_pages), return_inverse=True)
    rows = np.arange(len(rankings)).repeat(list(map(len, input_pages)))
    normalized_scores = [
        1 / (k + np.arange(1, len(scores) + 1)) if method == "rrf" else standardize_scores(scores)
        for scores in input_scores
    ]
    scores = np.zeros((len(rankings), len(pages)))
    chunks = np.full(scores.shape, NO_CHUNK)
    scores[rows, columns] = np.concatenate(normalized_scores)
    chunks[rows, columns] = np.concatenate(input_chunks)
    return AlignedRankings(pages, scores, chunks)


def standardize_scores(scores: Array) -> Array:
    """Descending scores as standard deviations above the lowest, in a list padded to DEFAULT_DEPTH."""
    if not len(scores):
        return scores
    size = max(len(scores), DEFAULT_DEPTH)
    shifted = scores - scores[-1]
    if len(scores) < DEFAULT_DEPTH or not shifted[0]:
        # The last page was retrieved, so it must score above the pages that were not.
        shifted = shifted + (shifted[0] / len(scores) or 1.0)
    maximum, mean = shifted.item(0), sum(shifted.tolist()) / size
    deviation = max(shifted.dot(shifted) / size - mean**2, 0) ** 0.5
    standardized: Array = shifted / (deviation if deviation > 1e-6 * maximum else maximum)
    return standardized
