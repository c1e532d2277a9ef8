"""The input of a stage: an immutable snapshot of some sets' pages, split into chunks."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, Concatenate

import numpy as np

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.storage.arrays import (
    Array,
    ArrayCache,
    Arrays,
    Strings,
    compute_offsets,
    expand_ranges,
    open_or_build,
    pack_strings,
)
from docmcp_lab.retrieval.index.chunks import Chunk, ChunkedSegment, IndexOwner
from docmcp_lab.retrieval.index.row_map import RowMap, Rows
from docmcp_lab.retrieval.index.snapshot import Snapshot
from docmcp_lab.retrieval.models.registry import ModelRegistry
from docmcp_lab.retrieval.text.chunkers import Chunker
from docmcp_lab.retrieval.text.language import detect_language

if TYPE_CHECKING:
    from docmcp_lab.core.storage.cache import Cache

_LANGUAGE_SAMPLE_SIZE = 200


class Corpus(IndexOwner):
    """`pages` are in order of id, and `chunks` in order of page. Every page has at least one chunk."""

    def __init__(
        self, snapshot: Snapshot, chunker: Chunker, models: ModelRegistry, cache: Cache | None
    ) -> None:
        super().__init__(ArrayCache(snapshot.directory), chunker, set(snapshot.page_directories))
        self.snapshot = snapshot
        self.models = models
        self._cache = cache
        self.pages = snapshot.pages
        self.segments = [
            ChunkedSegment(segment, chunker, self.index_directories) for segment in snapshot.segments
        ]
        self.page_map = snapshot.page_map
        stored_counts = np.concatenate([segment.chunk_counts for segment in self.segments])
        chunk_counts = stored_counts[self.page_map.positions]
        positions = expand_ranges(compute_offsets(stored_counts)[self.page_map.positions], chunk_counts)
        self.chunk_map = RowMap([len(segment.chunks) for segment in self.segments], positions)
        self.chunk_starts = self.chunk_map.gather([segment.chunk_starts for segment in self.segments])
        # The chunks of page p are first_chunk[p] up to first_chunk[p + 1].
        self.first_chunk = compute_offsets(chunk_counts)
        self.page_of_chunk: Array = np.repeat(np.arange(len(self.pages)), chunk_counts)

    def __repr__(self) -> str:
        return f"<Corpus: {len(self.pages):,} pages in {len(self.chunks):,} chunks, {self.chunker}>"

    @property
    def chunks(self) -> Rows[Chunk]:
        # An attribute would be a reference cycle, which keeps deleted segments mapped until a collection.
        return Rows(len(self.page_of_chunk), self._get_chunk)

    @property
    def cache(self) -> Cache:
        """In an export, it stores nothing."""
        from docmcp_lab.core.storage.cache import Cache

        return self._cache or Cache(None)

    @cached_property
    def language(self) -> str:
        """The ISO 639 code of the language of most pages."""
        return Strings(self.load_arrays("language", self._detect_language), "language")[0]

    def get_row_map(self, over: str) -> RowMap:
        """The map of the chunks if `over` is "chunks", and otherwise of the pages."""
        return self.chunk_map if over == "chunks" else self.page_map

    def starts_section(self, chunk_index: int) -> bool:
        """Whether the chunk is the first of its page, or has other headings than the one before it."""
        if chunk_index == self.first_chunk.item(self.page_of_chunk.item(chunk_index)):
            return True
        segment_index, row = self.chunk_map.locate(chunk_index)
        segment = self.segments[segment_index]
        return segment.get_headings(row) != segment.get_headings(row - 1)

    def get_filter_mask(self, *, lang: str = "", **filters: Any) -> Array | None:
        """As `Snapshot.get_filter_mask`. A page without a language tag has the corpus's `language`."""
        return self.snapshot.get_filter_mask(lang=lang, default_language=lang and self.language, **filters)

    def load_shared_arrays(self, name: str, build: Callable[[], Iterable[Arrays]]) -> Arrays:
        """As `load_arrays`, but the first corpus that needs `name` builds it for the whole lab."""
        self.index_directories.add(directory := self.snapshot.shared_directory / name)
        return open_or_build(directory, build)

    def _get_chunk(self, index: int) -> Chunk:
        segment, row = self.chunk_map.locate(index)
        return self.segments[segment].get_chunk(row, self.page_of_chunk.item(index))

    def _detect_language(self) -> Iterator[Arrays]:
        tags, tag_of_page = self.snapshot.language_tags
        languages = [tag.partition("-")[0] for tag in tags]
        language = Counter(map(languages.__getitem__, tag_of_page.tolist())).most_common(1)[0][0]
        if not language:
            language = detect_language(" ".join(chunk.text[:500] for chunk in self._sample_chunks()))
        yield pack_strings(language=[language])

    def _sample_chunks(self) -> list[Chunk]:
        """Chosen by content hash, so that an edit rarely changes the sample, and with it the language."""
        page_keys = self.page_map.gather([segment.keys for segment in self.snapshot.segments])
        ordinals = np.arange(1, len(self.chunks) + 1) - self.first_chunk[self.page_of_chunk]
        chunk_keys = page_keys[self.page_of_chunk] * ordinals.astype(np.uint64)
        threshold = np.sort(chunk_keys)[:_LANGUAGE_SAMPLE_SIZE][-1]
        indexes = np.flatnonzero(chunk_keys <= threshold)[:_LANGUAGE_SAMPLE_SIZE]
        return [self._get_chunk(index) for index in indexes.tolist()]


def derived[Owner: IndexOwner, **P](
    build: Callable[Concatenate[Owner, P], Iterable[Arrays]],
) -> Callable[Concatenate[Owner, P], Arrays]:
    """Makes `build(corpus, **settings)` run once per corpus and settings, and stores its arrays.

    `build` yields dictionaries of arrays, and parts with the same name are concatenated. Any change of a
    page makes a new corpus. Called with one of `corpus.segments` instead, it runs once per segment.
    """

    @wraps(build)
    def load_arrays(owner: Owner, /, *values: P.args, **settings: P.kwargs) -> Arrays:
        name = f"{build.__name__.strip('_').removeprefix('load_')}-{compute_digest(values, settings)[:12]}"
        return owner.load_arrays(name, lambda: build(owner, *values, **settings))

    return load_arrays
