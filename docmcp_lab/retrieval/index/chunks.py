"""The chunks of one segment under one chunker."""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.storage.arrays import Array, ArrayCache, Arrays, Strings, compute_offsets
from docmcp_lab.retrieval.index.row_map import Rows
from docmcp_lab.retrieval.index.segment import LABEL_SEPARATOR, RAW_DEFLATE, Segment
from docmcp_lab.retrieval.text.chunkers import Chunker

_ORIGIN_OR_SUFFIX = re.compile(r"^\w+://[^/]*|[#?].*")
# Version directories are omitted, so that a page that is equal in several versions is embedded once.
_VERSION = re.compile(r"v?\d[\d.x]*")
_MAX_DIRECTORY_COUNT = 4


class Chunk(NamedTuple):
    """`text` is indexed: the directory names, title and heading path, then the words of `markdown`."""

    page: int
    page_id: str
    title: str
    headings: tuple[str, ...]
    anchor: str
    markdown: str
    # The words of `markdown`, as a string or deflated with `markdown` as the dictionary.
    stored_body: str | bytes

    @property
    def body(self) -> str:
        if isinstance(self.stored_body, str):
            return self.stored_body
        decompressor = zlib.decompressobj(RAW_DEFLATE, self.markdown.encode())
        return decompressor.decompress(self.stored_body).decode()

    @property
    def text(self) -> str:
        heading_path = (*_get_directory_words(self.page_id), self.title, *self.headings)
        return f"{' > '.join(heading_path)}\n{self.body}"


@lru_cache(256)
def _get_directory_words(page_id: str) -> tuple[str, ...]:
    """The words of the innermost directory names, which give the subject of a title such as "FAQ"."""
    path = _ORIGIN_OR_SUFFIX.sub("", page_id.partition("/")[2])
    names = path.split("/")[:-1][-_MAX_DIRECTORY_COUNT:]
    words = re.sub("[_-]", " ", " ".join(name for name in names if not _VERSION.fullmatch(name))).split()
    return (" ".join(words),) if words else ()


class IndexOwner:
    """Stores the indexes that are built from the chunks of `chunker`. See `derived`."""

    def __init__(self, indexes: ArrayCache, chunker: Chunker, index_directories: set[Path]) -> None:
        self.chunker = chunker
        self.directory = indexes.directory / compute_digest(chunker.key)[:12]
        # The directories opened so far, which are what an export has to copy.
        self.index_directories = index_directories
        self._indexes = indexes

    def load_arrays(self, name: str, build: Callable[[], Iterable[Arrays]]) -> Arrays:
        """The arrays stored under `name`, built on first use."""
        self.index_directories.add(self.directory / name)
        return self._indexes.load(f"{self.directory.name}/{name}", build)


class ChunkedSegment(IndexOwner):
    """Has the `pages` and `chunks` of a corpus, but by row of `segment`, deleted rows included."""

    def __init__(self, segment: Segment, chunker: Chunker, index_directories: set[Path]) -> None:
        super().__init__(segment.indexes, chunker, index_directories)
        self.segment = segment
        self.pages = segment.pages
        arrays = self.load_arrays("chunks", self._build_chunks)
        self._markdown, self._body, self._labels = (
            Strings(arrays, name) for name in ("markdown", "body", "labels")
        )
        self._byte_offsets, self._byte_counts = arrays["byte_offsets"].data, arrays["byte_counts"].data
        self.chunk_starts = arrays["starts"]
        self.chunk_counts = arrays["chunk_counts"]
        self.first_chunk = compute_offsets(self.chunk_counts)
        self.page_of_chunk: Array = np.repeat(np.arange(len(self.pages), dtype=np.int32), self.chunk_counts)

    @property
    def chunks(self) -> Rows[Chunk]:
        return Rows(len(self.page_of_chunk), lambda row: self.get_chunk(row, self.page_of_chunk.item(row)))

    def get_chunk(self, row: int, page_index: int) -> Chunk:
        segment, page_row = self.segment, self.page_of_chunk.item(row)
        anchor, *headings = self._labels[row].split(LABEL_SEPARATOR)
        if (byte_offset := self._byte_offsets[row]) < 0:
            markdown = self._markdown[row]
        else:
            markdown = segment.markdown.get_substring(page_row, byte_offset, self._byte_counts[row])
        page_id, title = segment.ids[page_row], segment.titles[page_row]
        return Chunk(page_index, page_id, title, tuple(headings), anchor, markdown, self._body.get_bytes(row))

    def get_headings(self, row: int) -> tuple[str, ...]:
        return tuple(self._labels[row].split(LABEL_SEPARATOR)[1:])

    def _build_chunks(self) -> Iterator[Arrays]:
        from docmcp_lab.retrieval.index.building.chunks import build_chunks

        return build_chunks(self.segment, self.chunker)
