"""Reads the keyword indexes of a corpus's segments as one index of its live pages."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from docmcp_lab.core.storage.arrays import Array, Arrays, compute_offsets, expand_ranges, open_random_access
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.index.postings import SEQUENCE_DTYPE, load_postings, load_term_sequences
from docmcp_lab.retrieval.index.row_map import DELETED, RowMap

_KEY_BOUNDS = np.array([[0], [1]], np.uint64)


class Postings(NamedTuple):
    """Live `units` and their `counts`, in runs by segment and then by key, of `sizes[segment, key]`."""

    units: Array
    counts: Array
    sizes: Array


class InvertedIndex:
    """`parts` are the segments' `keys`, `starts`, `units` and `counts`. Units are indexes of `row_map`."""

    def __init__(self, parts: Sequence[Arrays], row_map: RowMap) -> None:
        self._parts = parts
        self._row_map = row_map

    def get_unit_lengths(self) -> Array:
        return self._row_map.gather([part["lengths"] for part in self._parts])

    def get_document_frequencies(self, keys: Array) -> Array:
        """At `[segment, key]`, the number of the segment's live units that hold the key."""
        if self._row_map.has_deletions:
            return self.get_postings(keys).sizes
        bounds = self._find_runs(keys)
        frequencies: Array = bounds[:, 1] - bounds[:, 0]
        return frequencies

    def get_postings(self, keys: Array) -> Postings:
        bounds = self._find_runs(keys)
        sizes = bounds[:, 1] - bounds[:, 0]
        unit_runs, count_runs = [np.empty(0, np.intp)], [np.empty(0, np.float32)]
        for part, (starts, ends) in zip(self._parts, bounds.tolist(), strict=True):
            runs = [slice(start, end) for start, end in zip(starts, ends, strict=True) if start < end]
            unit_runs += map(part["units"].__getitem__, runs)
            count_runs += map(part["counts"].__getitem__, runs)
        units, counts = np.concatenate(unit_runs), np.concatenate(count_runs, dtype=np.float32)
        if len(self._parts) > 1:
            units += self._row_map.offsets[:-1].repeat(sizes.sum(axis=1))
        if not self._row_map.is_identity:
            units = self._row_map.indexes.take(units)
        if self._row_map.has_deletions and len(deleted := (units == DELETED).nonzero()[0]):
            np.subtract.at(sizes.reshape(-1), sizes.cumsum().searchsorted(deleted, "right"), 1)
            live_mask = units != DELETED
            units, counts = units[live_mask], counts[live_mask]
        return Postings(units, counts, sizes)

    def get_incidence(self, keys: Array, units: Array) -> Array:
        """A boolean matrix that tells for each of `keys` which of `units` hold it."""
        postings = self.get_postings(keys)
        incidence = np.zeros((len(keys), len(self._row_map)), bool)
        key_indexes = np.tile(np.arange(len(keys)), len(self._parts))
        incidence[key_indexes.repeat(postings.sizes.ravel()), postings.units] = True
        return incidence[:, units]

    def _find_runs(self, keys: Array) -> Array:
        """A run starts at `[segment, 0, key]` and ends at `[segment, 1, key]`. A missing key's is empty."""
        key_bounds = keys + _KEY_BOUNDS
        return np.array(
            [part["starts"].take(part["keys"].searchsorted(key_bounds)) for part in self._parts], np.intp
        )


def open_keyword_index(corpus: Corpus, *, over: str = "chunks", pairs: bool = False) -> InvertedIndex:
    parts = [load_postings(segment, corpus.language, over=over, pairs=pairs) for segment in corpus.segments]
    return InvertedIndex(parts, corpus.get_row_map(over))


class TermSequences:
    """Each chunk's terms in reading order, without stop words, as keys cast to `SEQUENCE_DTYPE`."""

    def __init__(self, corpus: Corpus) -> None:
        self._parts = parts = [load_term_sequences(segment, corpus.language) for segment in corpus.segments]
        self._row_map = corpus.chunk_map
        self._term_bytes = [open_random_access(part["terms"]) for part in parts]
        self._sizes = self._row_map.gather([part["sizes"] for part in parts])
        self._starts = self._row_map.gather([compute_offsets(part["sizes"])[:-1] for part in parts])

    def read(self, chunks: Array) -> tuple[Array, Array]:
        """The concatenated terms of `chunks`, and the number of terms in each."""
        sizes, segments = self._sizes[chunks], self._row_map.find_segments(chunks)
        order = segments.argsort(kind="stable")
        locations = zip(
            *(column[order].tolist() for column in (segments, self._starts[chunks], sizes)), strict=True
        )
        runs = [self._read_segment(segment, group) for segment, group in groupby(locations, itemgetter(0))]
        if len(runs) == 1:
            return runs[0], sizes
        starts = compute_offsets(sizes[order])[order.argsort()]
        return np.concatenate([np.empty(0, SEQUENCE_DTYPE), *runs])[expand_ranges(starts, sizes)], sizes

    def _read_segment(self, segment: int, locations: Iterable[tuple[int, ...]]) -> Array:
        part, term_bytes = self._parts[segment], self._term_bytes[segment]
        width = part["terms"].itemsize
        data = b"".join([term_bytes[start * width : (start + size) * width] for _, start, size in locations])
        return part["keys"].take(np.frombuffer(data, part["terms"].dtype))
