"""Derives manifests from the store.

A new one reuses the rows of existing segments by content hash, and copies the other pages into a new segment.
"""

import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.records import Page
from docmcp_lab.core.storage.arrays import (
    Array,
    Arrays,
    compute_offsets,
    open_or_build,
    pack_strings,
)
from docmcp_lab.core.storage.files import write_atomically
from docmcp_lab.core.storage.store import Store
from docmcp_lab.core.version import INDEX_FORMAT
from docmcp_lab.retrieval.index.manifest import MANIFEST_FILE, Manifest, SegmentIndex
from docmcp_lab.retrieval.index.segment import Segment

# Sizes are in characters. A segment below this size is merged at every change of its set.
MIN_SEGMENT_SIZE = 20_000
# A segment with a larger share of deleted text is rewritten.
MAX_DELETED_SHARE = 1 / 3
# The size of a page without text: it still has a title, a chunk and vectors.
_EMPTY_PAGE_SIZE = 200
_PAGE_BATCH_SIZE = 200


class _Assignment(NamedTuple):
    """`rows` of `segment` hold the set's `pages`, whose total size is `live_size`."""

    segment: Segment
    pages: Array
    rows: Array
    live_size: int


class SegmentWriter(SegmentIndex):
    """The index of a lab, which writes the manifests and segments that it lacks."""

    store: Store

    def load_manifest(self, set_name: str, fingerprint: str, *, purge_deleted: bool = False) -> Manifest:
        """Written if it is missing or damaged. With `purge_deleted`, its segments hold no deleted page."""
        directory = self._get_manifest_directory(set_name, fingerprint)
        manifest = self._read_manifest(directory)
        if not manifest or (purge_deleted and manifest.row_count > len(manifest.positions)):
            max_deleted_share = 0 if purge_deleted else MAX_DELETED_SHARE
            _write_manifest(manifest := Manifest(directory, *self._assign_pages(set_name, max_deleted_share)))
        return manifest

    def list_segment_directories(self, set_name: str) -> list[Path]:
        return sorted(self.segments_directory.glob(f"{get_segment_prefix(set_name)}*"))

    def _assign_pages(self, set_name: str, max_deleted_share: float) -> tuple[list[Segment], Array]:
        versions = self.store.list_page_versions(set_name)
        keys = np.frombuffer(bytes.fromhex("".join(digest[:16] for _, digest, _ in versions)), "<u8")
        sizes = np.array([size for *_, size in versions], int) + _EMPTY_PAGE_SIZE
        reusable = self._find_reusable_rows(set_name, keys, sizes, max_deleted_share)
        assignments = _select_unmerged(reusable, int(sizes.sum()))

        segments = [assignment.segment for assignment in assignments]
        offsets = compute_offsets([len(segment.keys) for segment in segments])
        positions = np.full(len(keys), -1)
        for assignment, offset in zip(assignments, offsets, strict=False):
            positions[assignment.pages] = offset + assignment.rows
        if len(new_pages := np.flatnonzero(positions < 0)):
            name = f"{get_segment_prefix(set_name)}{uuid.uuid4().hex[:12]}"
            pages = filter(None, (self.store.get_page(versions[page][0]) for page in new_pages))
            _write_segment(
                self.segments_directory / name, pages, keys[new_pages], int(sizes[new_pages].sum())
            )
            segments.append(self._open_segment(name))
            positions[new_pages] = offsets[-1] + np.arange(len(new_pages))
        return segments, positions

    def _find_reusable_rows(
        self, set_name: str, keys: Array, sizes: Array, max_deleted_share: float
    ) -> list[_Assignment]:
        """Assigns each page to the largest segment that holds it and has few enough deleted rows."""
        segments = []
        for directory in self.list_segment_directories(set_name):
            with suppress(FileNotFoundError, ValueError):
                segments.append(self._open_segment(directory.name))
        assignments, unassigned = [], np.arange(len(keys))
        for segment in sorted(segments, key=lambda segment: -segment.size):
            _, matches, rows = np.intersect1d(
                keys[unassigned], segment.keys, assume_unique=True, return_indices=True
            )
            live_size = int(sizes[unassigned[matches]].sum())
            if live_size >= (1 - max_deleted_share) * segment.size:
                assignments.append(_Assignment(segment, unassigned[matches], rows, live_size))
                unassigned = np.delete(unassigned, matches)
        return assignments


def _select_unmerged(assignments: list[_Assignment], total_size: int) -> list[_Assignment]:
    """A segment is kept while it is larger than all smaller ones and the new pages together.

    So a set has a logarithmic number of segments, and a page is copied a logarithmic number of times.
    """
    unmerged, remaining_size = [], total_size
    for assignment in sorted(assignments, key=lambda assignment: -assignment.live_size):
        remaining_size -= assignment.live_size
        if remaining_size and assignment.live_size <= max(remaining_size, MIN_SEGMENT_SIZE):
            break
        unmerged.append(assignment)
    return unmerged


def _write_manifest(manifest: Manifest) -> None:
    """Positions are stored as ranges, so the file's size depends on the number of edits, not of pages."""
    positions = manifest.positions
    range_starts = np.flatnonzero(np.diff(positions, prepend=-2) != 1)
    data = {
        "segments": [segment.name for segment in manifest.segments],
        "starts": positions[range_starts].tolist(),
        "sizes": np.diff(range_starts, append=len(positions)).tolist(),
    }
    write_atomically(manifest.directory / MANIFEST_FILE, json.dumps(data))


def get_segment_prefix(set_name: str) -> str:
    return f"{compute_digest(INDEX_FORMAT, set_name)[:12]}-"


def _write_segment(directory: Path, pages: Iterable[Page], keys: Array, size: int) -> None:
    def pack_pages() -> Iterator[Arrays]:
        yield {"keys": keys, "size": np.array([size])}
        for batch in batched(pages, _PAGE_BATCH_SIZE):
            yield pack_strings(
                id=(page.id for page in batch),
                title=(page.title for page in batch),
                url=(page.url for page in batch),
                language=(page.language for page in batch),
                markdown=(page.markdown for page in batch),
                details=(json.dumps(page.get_details()) for page in batch),
            ) | {"deprioritized": np.array([page.deprioritized for page in batch], bool)}

    open_or_build(directory / "pages", pack_pages)
