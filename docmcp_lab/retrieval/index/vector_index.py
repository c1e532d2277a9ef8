"""Nearest vectors: exact on a small corpus, and with a quantized FAISS index on a large one."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.index.embeddings import VECTOR_SCALE, Embedding, StoredVectors
from docmcp_lab.retrieval.index.quantizer import load_quantized_index

if TYPE_CHECKING:
    from docmcp_lab.retrieval.models.gpu_index import GpuIndex

# Scanning this many rows takes a millisecond more than a FAISS index, whose import takes 60 ms and 15 MB.
MAX_EXACT_ROWS = 8_000
# Fewer queries repay neither the copy of the vectors to a GPU nor, on a small corpus, the import of FAISS.
MIN_BATCH_QUERY_COUNT = 64
_MAX_FILTERED_EXACT_ROWS = 12_000
_BLOCK_SIZE = 192
_ROWS_PER_CANDIDATE = 24
_MIN_CANDIDATE_COUNT = 400


class Neighbors(NamedTuple):
    """Rows in ascending order, with their cosines."""

    rows: Array
    cosines: Array


class VectorIndex:
    """FAISS only selects candidates. `compute_cosines` gives the same scores on every device."""

    def __init__(self, corpus: Corpus, embedding: Embedding, over: str) -> None:
        self._quantized: Any = None
        self._vectors = StoredVectors(corpus, embedding, over)
        if len(self._vectors) > MAX_EXACT_ROWS:
            self._quantized = load_quantized_index(corpus, embedding, over, self._vectors)
        self._models = corpus.models

    def compute_cosines(self, rows: Array, vector: Array) -> Array:
        # Unlike a matrix product, this gives a row the same bits at any position in `rows`.
        scores: Array = np.vecdot(self._vectors.take_scaled(rows), vector)
        return scores / VECTOR_SCALE

    def find_neighbors(self, queries: Array, count: int, allowed: Array | None) -> list[Neighbors]:
        """For each query, the `count` nearest rows among the `allowed`. Ties with the last may add more."""
        if self._quantized is None and len(queries) < MIN_BATCH_QUERY_COUNT:
            rows = np.arange(len(self._vectors)) if allowed is None else np.flatnonzero(allowed)
            return [_select_top_k(rows, cosines, count) for cosines in self._scan_rows(queries)[rows].T]
        candidates = map(np.sort, self._find_candidates(queries, count, allowed))
        return [
            _select_top_k(rows, self.compute_cosines(rows, query), count)
            for rows, query in zip(candidates, queries, strict=True)
        ]

    def _scan_rows(self, queries: Array) -> Array:
        """The cosine at `[row, query]`. Rows are converted in blocks that stay in the CPU's cache."""
        scores = [
            np.vecdot(column[start : start + _BLOCK_SIZE, None].astype(np.float32), queries)
            for column in self._vectors.columns
            for start in range(0, len(column), _BLOCK_SIZE)
        ]
        return self._vectors.row_map.gather(scores) / VECTOR_SCALE

    def _find_candidates(self, queries: Array, count: int, allowed: Array | None) -> list[Array]:
        row_count = len(self._vectors)
        allowed_count = row_count if allowed is None else int(np.count_nonzero(allowed))
        # Under a narrow filter, FAISS would have to return a large share of all rows.
        if allowed_count <= max(count, min(_MAX_FILTERED_EXACT_ROWS, row_count // 2)):
            rows = np.arange(row_count) if allowed is None else np.flatnonzero(allowed)
            if allowed_count <= count:
                return [rows] * len(queries)
            return list(rows[self._search_exact(queries, self._vectors.take_scaled(rows), count)])
        if self._quantized is not None:
            # In a larger corpus, more rows score within the quantization error of the cutoff.
            candidate_count = min(row_count // _ROWS_PER_CANDIDATE, max(2 * count, 1000))
            count = min(max(count, candidate_count, _MIN_CANDIDATE_COUNT), allowed_count)
        return self._search_filtered(queries, count, allowed, allowed_count)

    def _search_filtered(
        self, queries: Array, count: int, allowed: Array | None, allowed_count: int
    ) -> list[Array]:
        """A GPU index ignores FAISS's own filters, so ask for more rows until enough are allowed."""
        row_count = len(self._vectors)
        requested_count = count if allowed is None else 3 * count * row_count // (2 * allowed_count)
        while True:
            results = self._search_index(queries, min(requested_count, row_count))
            selected = [
                rows[rows >= 0 if allowed is None else (rows >= 0) & allowed[rows]] for rows in results
            ]
            if requested_count >= row_count or min(map(len, selected)) >= count:
                return [rows[:count] for rows in selected]
            requested_count *= 4

    def _search_index(self, queries: Array, count: int) -> Any:
        if len(queries) >= MIN_BATCH_QUERY_COUNT and (rows := self._gpu.search(queries, count)) is not None:
            return rows
        if self._quantized is None:
            return self._search_exact(
                queries, self._vectors.take_scaled(np.arange(len(self._vectors))), count
            )
        return self._quantized.search(queries, count)[1]

    @cached_property
    def _gpu(self) -> GpuIndex:
        from docmcp_lab.retrieval.models.gpu_index import GpuIndex

        return GpuIndex(self._models, len(self._vectors), self._vectors.take_scaled)

    def _search_exact(self, queries: Array, rows: Array, count: int) -> Any:
        import faiss

        return faiss.knn(queries, rows, count, faiss.METRIC_INNER_PRODUCT)[1]


def _select_top_k(rows: Array, cosines: Array, count: int) -> Neighbors:
    if len(rows) <= count:
        return Neighbors(rows, cosines)
    selected = cosines >= np.partition(cosines, -count)[-count]
    return Neighbors(rows[selected], cosines[selected])
