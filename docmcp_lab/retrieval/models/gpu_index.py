"""Exact inner-product search on a GPU with FAISS, for whole query sets."""

import logging
import threading
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.models.devices import count_faiss_gpus
from docmcp_lab.retrieval.models.registry import ModelRegistry

_MAX_NEIGHBOR_COUNT = 2048
_BLOCK_SIZE = 100_000
_SCRATCH_BYTES = 256 << 20
# FAISS's GPU indexes and resources are not thread-safe, even for searching.
_lock = threading.Lock()


@cache
def _get_resources() -> Any:
    import faiss

    resources = faiss.StandardGpuResources()
    resources.setTempMemory(_SCRATCH_BYTES)
    return resources


class GpuIndex:
    """`get_rows` maps row indexes to float32 vectors, which are copied at the first large search."""

    def __init__(self, models: ModelRegistry, row_count: int, get_rows: Callable[[Array], Array]) -> None:
        self._device = models.device
        self._row_count = row_count
        self._get_rows = get_rows

    def search(self, queries: Array, count: int) -> Array | None:
        """The indexes of each query's `count` nearest rows, or None if the caller should use the CPU."""
        if count > _MAX_NEIGHBOR_COUNT:
            return None
        with _lock:
            try:
                return None if self._index is None else self._index.search(queries, count)[1]
            except RuntimeError as error:
                # After a failed allocation, the next use of the same resources dereferences a null pointer.
                _get_resources.cache_clear()
                self._index = None
                logging.getLogger(__name__).warning("Vectors are searched on the CPU. FAISS said: %s", error)
                return None

    @cached_property
    def _index(self) -> Any:
        import faiss

        if self._device == "cpu" or not count_faiss_gpus():
            return None
        index = faiss.GpuIndexFlatIP(_get_resources(), self._get_rows(np.arange(1)).shape[1])
        for start in range(0, self._row_count, _BLOCK_SIZE):
            index.add(self._get_rows(np.arange(start, min(start + _BLOCK_SIZE, self._row_count))))
        return index
