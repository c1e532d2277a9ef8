"""Deletes the indexes that no current state of a set needs. Call it inside a write transaction."""

import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from docmcp_lab.core.errors import DocmcpError
from docmcp_lab.core.storage.arrays import Array, open_arrays
from docmcp_lab.core.storage.cache import Cache
from docmcp_lab.retrieval.index.building.segments import SegmentWriter, get_segment_prefix
from docmcp_lab.retrieval.index.embeddings import CHUNK_VECTORS_PREFIX
from docmcp_lab.retrieval.index.manifest import compute_snapshot_name

# A set's cache keeps this many vectors of text that it no longer holds, so that an undone edit is free.
MAX_EXPIRED_VECTORS = 2000
_SNAPSHOT_PATTERN = "[0-9a-f]" * len(compute_snapshot_name({}))


def delete_stale_indexes(
    index: SegmentWriter, cache: Cache, scope: Mapping[str, str], *, expire_vectors: bool
) -> None:
    """Keeps the segments of the sets in `scope`, and the snapshots of each set and of all together."""
    current_segments: set[Path] = set()
    for name, fingerprint in scope.items():
        # If the disk is too full to write a manifest, deleting the set's segments is what makes room.
        with suppress(DocmcpError, OSError):
            directories = {
                segment.indexes.directory for segment in index.load_manifest(name, fingerprint).segments
            }
            current_segments |= directories
            if expire_vectors:
                _expire_vectors(
                    cache, name, directories, set(index.list_segment_directories(name)) - directories
                )
    scopes = [scope, *({name: scope[name]} for name in scope)]
    _delete_snapshots(index, cache, except_names=set(map(compute_snapshot_name, scopes)))
    _delete_directories(set(index.segments_directory.glob("[0-9a-f]*-*")) - current_segments)


def delete_set_indexes(index: SegmentWriter, cache: Cache, set_names: Collection[str]) -> None:
    """Makes the next search of `set_names` rebuild every index from the store and the cached vectors."""
    other_sets = [doc_set for doc_set in index.store.list_sets() if doc_set.name not in set_names]
    other_names = {compute_snapshot_name({doc_set.name: doc_set.fingerprint}) for doc_set in other_sets}
    _delete_directories([path for name in set_names for path in index.list_segment_directories(name)])
    _delete_snapshots(index, cache, except_names=other_names)
    if not other_sets:
        _delete_directories([index.shared_directory])


def free_disk_space(lab_directory: Path, set_name: str) -> None:
    """Deletes a set's segments and every snapshot. It needs no store, which a full disk can block."""
    for pattern in (f"segments/{get_segment_prefix(set_name)}*", _SNAPSHOT_PATTERN):
        _delete_directories(list((lab_directory / "indexes").glob(pattern)))


def _delete_snapshots(index: SegmentWriter, cache: Cache, except_names: set[str]) -> None:
    directories = [path for path in index.directory.glob(_SNAPSHOT_PATTERN) if path.name not in except_names]
    _delete_directories(directories)
    cache.delete_by_owner([directory.name for directory in directories])


def _delete_directories(directories: Collection[Path]) -> None:
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)


def _expire_vectors(cache: Cache, set_name: str, current: set[Path], stale: set[Path]) -> None:
    """Expires the cached vectors that only `stale` segments hold, for each model that all `current` have."""
    for directory in stale:
        for path in directory.glob(f"*/{CHUNK_VECTORS_PREFIX}*"):
            with suppress(FileNotFoundError, ValueError):
                keys = open_arrays(path)["cache_keys"]
                for other in current:
                    current_keys = open_arrays(other / path.relative_to(directory))["cache_keys"]
                    keys = keys[~_contains(np.sort(current_keys[:, 0]), keys[:, 0])]
                cache.expire([key.tobytes().hex() for key in keys], set_name, MAX_EXPIRED_VECTORS)


def _contains(sorted_values: Array, values: Array) -> Array:
    """As `np.isin(values, sorted_values)`, which is much slower on a large segment."""
    mask: Array = sorted_values.take(sorted_values.searchsorted(values), mode="clip") == values
    return mask
