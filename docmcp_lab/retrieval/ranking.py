"""Rankings of pages, and the conversion of a stage's scores into one."""

import operator
from bisect import bisect_left
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from docmcp_lab.core.errors import StageError
from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.query import Filters

DEFAULT_DEPTH = 100
NO_CHUNK = -1
_LARGE_PAGE_COUNT = 20_000


class Ranking(NamedTuple):
    """Parallel arrays: indexes into `corpus.pages`, their scores, and each one's best chunk or NO_CHUNK.

    A stage receives rankings best first with each page once. One that it returns may be in any order, and
    may list several chunks of a page.
    """

    pages: Array
    scores: Array
    chunks: Array

    def with_scores(self, scores: ArrayLike) -> Ranking:
        """The same pages with new scores; -inf drops a page."""
        return self._replace(scores=np.asarray(scores, np.float64))

    def take(self, which: Array | slice) -> Ranking:
        return Ranking(self.pages[which], self.scores[which], self.chunks[which])


def convert_to_ranking(output: object, corpus: Corpus, allowed: Array | None, depth: int) -> Ranking:
    """Validate a stage's output. The entries keep their order, and a page may have several."""
    if isinstance(output, Ranking):
        return _validate_ranking(output, len(corpus.pages))
    if isinstance(output, Mapping):
        return _convert_page_scores(output, corpus)
    return _select_top_k(_validate_scores(output), corpus, allowed, depth)


def sort_pages(entries: Ranking, page_count: int, allowed: Array | None, depth: int) -> Ranking:
    """The best entry of each of the best `depth` allowed pages. Ties keep the order of `entries`."""
    if not len(entries.pages):
        return entries
    keep_mask = entries.scores > -np.inf
    if allowed is not None:
        keep_mask &= allowed[entries.pages]
    order = keep_mask.nonzero()[0]
    order = order[(-entries.scores[order]).argsort(kind="stable")]
    pages = entries.pages[order]
    best_entry_by_page = np.empty(page_count, np.intp)
    best_entry_by_page[pages[::-1]] = order[::-1]
    return entries.take(order[best_entry_by_page[pages] == order][:depth])


def remap_chunks(chunks: Array, source: Corpus, target: Corpus) -> Array:
    """For each chunk of `source`, the chunk of `target` in which it starts."""
    remapped = np.full(len(chunks), NO_CHUNK)
    for index in np.flatnonzero(chunks != NO_CHUNK):
        first, end = target.first_chunk[source.page_of_chunk[chunks[index]] :][:2]
        start = source.chunk_starts[chunks[index]]
        remapped[index] = first + np.searchsorted(target.chunk_starts[first + 1 : end], start, "right")
    return remapped


def build_page_mask(corpus: Corpus, filters: Filters) -> Array | None:
    """Which pages pass `filters`, or None for all."""
    if filters.page_id:
        page_mask: Array = np.arange(len(corpus.pages)) == find_page_index(corpus, filters.page_id)
        return page_mask
    paths = [filters.path] if isinstance(filters.path, str) else filters.path or [""]
    masks = [
        corpus.get_filter_mask(
            path=path, lang=filters.lang, include_deprioritized=filters.include_deprioritized
        )
        for path in paths
    ]
    return None if any(mask is None for mask in masks) else reduce(operator.or_, masks)


def find_page_index(corpus: Corpus, page_id: str) -> int | None:
    page_ids = corpus.snapshot.ids
    index = bisect_left(page_ids, page_id)
    return index if index < len(page_ids) and page_ids[index] == page_id else None


def _convert_page_scores(scores_by_id: Mapping[str, float], corpus: Corpus) -> Ranking:
    """Ids of sets that are not searched are ignored. Any other unknown id is an error."""
    pages, scores = [], []
    for page_id, score in scores_by_id.items():
        set_name, separator, _ = str(page_id).partition("/")
        if (index := find_page_index(corpus, str(page_id))) is not None:
            pages.append(index)
            scores.append(score)
        elif not separator or set_name in corpus.snapshot.scope:
            raise StageError(f"it returned the key {page_id!r}, which is no page's id. Use `page.id`.")
    return _validate_ranking(
        Ranking(np.array(pages), np.array(scores), np.full(len(pages), NO_CHUNK)), len(corpus.pages)
    )


def _validate_ranking(ranking: Ranking, page_count: int) -> Ranking:
    pages, chunks = np.asarray(ranking.pages, np.intp), np.asarray(ranking.chunks, np.intp)
    scores = _validate_scores(ranking.scores).astype(np.float64)
    if not pages.shape == scores.shape == chunks.shape:
        raise StageError(f"it returned {scores.size} scores for {pages.size} pages. Give one for each page.")
    if len(pages) and not 0 <= pages.min() <= pages.max() < page_count:
        raise StageError(f"it returned pages outside 0 to {page_count - 1}. Use indexes of corpus.pages.")
    return Ranking(pages, scores, chunks)


def _validate_scores(output: object) -> Array:
    scores = np.asarray(output)
    if scores.dtype.kind not in "biuf" or scores.ndim != 1:
        raise StageError(
            f"it returned {type(output).__name__} {str(output)[:60]}. Return one number for each chunk or "
            "page, or `ranking.with_scores(...)`."
        )
    if len(scores) and not scores.max() < np.inf:
        raise StageError("it returned NaN or +inf. Look for a division by zero; -inf drops a page.")
    return scores if scores.dtype.kind == "f" else scores.astype(np.float64)


def _select_top_k(scores: Array, corpus: Corpus, allowed: Array | None, depth: int) -> Ranking:
    """The nonzero chunk or page `scores` that are at least as high as that of the page at `depth`."""
    has_chunk_scores = len(scores) == len(corpus.chunks)
    if not has_chunk_scores and len(scores) != len(corpus.pages):
        raise StageError(
            f"it returned {len(scores)} scores, but there are {len(corpus.chunks)} chunks and "
            f"{len(corpus.pages)} pages. To rescore an input, return `ranking.with_scores(scores)`."
        )
    page_scores = scores
    if has_chunk_scores:
        first_chunks = corpus.first_chunk[:-1]
        # A first chunk's score is a lower bound of its page's, and among many pages prunes nearly as well.
        is_large = len(first_chunks) > _LARGE_PAGE_COUNT
        page_scores = scores[first_chunks] if is_large else np.maximum.reduceat(scores, first_chunks)
    matches = page_scores[page_scores != 0 if allowed is None else (page_scores != 0) & allowed]
    threshold = np.partition(matches, -depth)[-depth] if len(matches) > depth else -np.inf
    indexes = np.flatnonzero(scores >= threshold if threshold > 0 else (scores >= threshold) & (scores != 0))
    if has_chunk_scores:
        return Ranking(corpus.page_of_chunk[indexes], scores[indexes].astype(np.float64), indexes)
    return Ranking(indexes, scores[indexes].astype(np.float64), np.full(len(indexes), NO_CHUNK))
