"""Splits the pages of a segment and packs their chunks as `ChunkedSegment` reads them."""

import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched

import numpy as np

from docmcp_lab.core.parallel import map_on_cores
from docmcp_lab.core.progress import track_progress
from docmcp_lab.core.records import Page
from docmcp_lab.core.storage.arrays import Arrays, pack_strings
from docmcp_lab.retrieval.index.segment import LABEL_SEPARATOR, RAW_DEFLATE, Segment
from docmcp_lab.retrieval.text.chunkers import Chunker, SizeChunker
from docmcp_lab.retrieval.text.splitting import Span

_PAGE_BATCH_SIZE = 50
# A chunk's Markdown is searched for up to this many bytes after its start offset, which may precede it.
_MAX_START_DISTANCE = 64


def build_chunks(segment: Segment, chunker: Chunker) -> Iterator[Arrays]:
    batches = batched(track_progress(segment.pages, "Chunking"), _PAGE_BATCH_SIZE)
    # A user's chunker may depend on the state of this process.
    map_batches = map_on_cores if isinstance(chunker, SizeChunker) else map
    return map_batches(partial(_pack_chunks, chunker), batches)


def _pack_chunks(chunker: Chunker, pages: Sequence[Page]) -> Arrays:
    page_spans = [_split_page(page, chunker) for page in pages]
    spans = [span for group in page_spans for span in group]
    byte_ranges = [
        byte_range
        for page, group in zip(pages, page_spans, strict=True)
        for byte_range in _find_byte_ranges(page, group)
    ]
    byte_offsets, byte_counts = np.array(byte_ranges, np.int32).T
    return pack_strings(
        markdown=(span.markdown * (offset < 0) for span, (offset, _) in zip(spans, byte_ranges, strict=True)),
        body=map(_compress_body, spans),
        labels=(LABEL_SEPARATOR.join((span.anchor, *span.headings)) for span in spans),
    ) | {
        "byte_offsets": byte_offsets,
        "byte_counts": byte_counts,
        "starts": np.array([span.start for span in spans], np.int32),
        "chunk_counts": np.array(list(map(len, page_spans)), np.int32),
    }


def _split_page(page: Page, chunker: Chunker) -> list[Span]:
    first, *rest = chunker.split(page)
    # The description and keywords are searchable, though they are not in the Markdown.
    metadata = [text for text in (page.description, *page.keywords) if text not in first.body]
    return [first._replace(body=" ".join((*metadata, first.body)).strip()), *rest]


def _compress_body(span: Span) -> bytes:
    """With the Markdown as the dictionary, little more than the differences from it is stored."""
    dictionary = span.markdown.encode(errors="replace")
    compressor = zlib.compressobj(wbits=RAW_DEFLATE, memLevel=4, zdict=dictionary)
    return compressor.compress(span.body.encode(errors="replace")) + compressor.flush()


def _find_byte_ranges(page: Page, spans: list[Span]) -> Iterator[tuple[int, int]]:
    """The offset and length of each span in the page's UTF-8. One that is no substring has offset -1."""
    page_bytes = page.markdown.encode(errors="replace")
    max_shift = len(page_bytes) - len(page.markdown) + _MAX_START_DISTANCE
    for span in spans:
        span_bytes = span.markdown.encode(errors="replace")
        yield (
            page_bytes.find(span_bytes, span.start, span.start + max_shift + len(span_bytes)),
            len(span_bytes),
        )
