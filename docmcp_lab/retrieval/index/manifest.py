"""A manifest lists the segments and rows that hold one state of a set. A row that it omits is deleted."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from docmcp_lab.core.errors import DAMAGED_EXPORT, StoreError
from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.storage.arrays import Array, expand_ranges
from docmcp_lab.core.storage.store_reader import StoreReader
from docmcp_lab.core.version import INDEX_FORMAT
from docmcp_lab.retrieval.index.segment import Segment

MANIFEST_FILE = "manifest.json"


def compute_snapshot_name(scope: Mapping[str, str]) -> str:
    """Changes whenever a page of the sets in `scope` does."""
    return compute_digest(INDEX_FORMAT, scope)[:20]


class Manifest(NamedTuple):
    directory: Path
    segments: list[Segment]
    # For each page in order of id, its position among the concatenated rows of `segments`.
    positions: Array

    @property
    def row_count(self) -> int:
        return sum(len(segment.keys) for segment in self.segments)


class SegmentIndex:
    """The segments and manifests of an export. Call its methods inside a transaction of `store`."""

    def __init__(self, store: StoreReader) -> None:
        self.store = store
        self.directory = store.directory / "indexes"
        self.segments_directory = self.directory / "segments"
        self.shared_directory = self.directory / "shared"
        # Snapshots share a segment and its open indexes, which are unmapped with the last of them.
        self._open_segments: WeakValueDictionary[str, Segment] = WeakValueDictionary()

    def load_manifest(self, set_name: str, fingerprint: str) -> Manifest:
        if manifest := self._read_manifest(self._get_manifest_directory(set_name, fingerprint)):
            return manifest
        raise StoreError(DAMAGED_EXPORT)

    def _get_manifest_directory(self, set_name: str, fingerprint: str) -> Path:
        return self.directory / compute_snapshot_name({set_name: fingerprint}) / "manifest"

    def _read_manifest(self, directory: Path) -> Manifest | None:
        with suppress(FileNotFoundError, ValueError):
            data = json.loads((directory / MANIFEST_FILE).read_bytes())
            positions = expand_ranges(np.array(data["starts"], int), np.array(data["sizes"], int))
            return Manifest(directory, list(map(self._open_segment, data["segments"])), positions)
        return None

    def _open_segment(self, name: str) -> Segment:
        if not re.fullmatch(r"[\w-]+", name):
            raise ValueError(f"A manifest names {name!r}, which is not a segment of this lab.")
        if (segment := self._open_segments.get(name)) is None or not segment.pages_directory.is_dir():
            segment = self._open_segments[name] = Segment(self.segments_directory / name)
        return segment
