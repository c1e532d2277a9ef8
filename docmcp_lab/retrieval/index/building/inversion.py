"""Sort-based inversion in bounded memory: sorted runs are spilled to disk and merged by key range."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from docmcp_lab.core.storage.arrays import Array, Arrays

MERGE_BUFFER_SIZE = 1_000_000
_ENTRY = np.dtype([("key", "<u8"), ("unit", "<i4"), ("count", "<u2")])
# Keys are hashes, so ranges of equal width hold similar numbers of entries.
_RANGE_COUNT = 1024
_RANGE_STARTS = np.arange(_RANGE_COUNT, dtype=np.uint64) * np.uint64(2**64 // _RANGE_COUNT)


def build_inverted_index(
    blocks: Iterable[tuple[Array, Array]], temporary_directory: Path
) -> Iterator[Arrays]:
    """Parts of sorted `keys`, each with the start of its run of `units` and their `counts`.

    A block is parallel keys and units, and all its units come after those of the block before it.
    """
    with TemporaryFile(dir=temporary_directory) as file:
        run_offsets, entry_count, max_unit, max_count = [], 0, 0, 0
        for keys, units in blocks:
            run = _count_occurrences(keys, units)
            file.write(run.data)
            run_offsets.append(entry_count + np.append(run["key"].searchsorted(_RANGE_STARTS), len(run)))
            entry_count += len(run)
            max_unit, max_count = run["unit"].max(initial=max_unit), run["count"].max(initial=max_count)
        start_dtype, unit_dtype, count_dtype = map(np.min_scalar_type, (entry_count, max_unit, max_count))

        def read_entries(start: int, end: int) -> Array:
            file.seek(start * _ENTRY.itemsize)
            return np.frombuffer(file.read((end - start) * _ENTRY.itemsize), _ENTRY)

        step, merged_count = max(1, _RANGE_COUNT * MERGE_BUFFER_SIZE // (entry_count + 1)), 0
        for low, high in pairwise((*range(0, _RANGE_COUNT, step), _RANGE_COUNT)):
            entries = np.concatenate([read_entries(offsets[low], offsets[high]) for offsets in run_offsets])
            order = entries["key"].argsort(kind="stable")
            keys = entries["key"][order]
            first_indexes = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
            yield {
                "keys": keys[first_indexes],
                "starts": (merged_count + first_indexes).astype(start_dtype),
                "units": entries["unit"][order].astype(unit_dtype),
                "counts": entries["count"][order].astype(count_dtype),
            }
            merged_count += len(entries)
    yield {"starts": np.array([entry_count])}


def _count_occurrences(keys: Array, units: Array) -> Array:
    """Each distinct pair of key and unit, in order, with how often it occurs."""
    distinct_keys, key_indexes = np.unique(keys, return_inverse=True)
    pairs, counts = np.unique(key_indexes.astype(np.int64) << 32 | units, return_counts=True)
    run = np.empty(len(pairs), _ENTRY)
    run["key"], run["unit"] = distinct_keys[pairs >> 32], pairs & 0xFFFFFFFF
    run["count"] = np.minimum(counts, 65535)
    return run
