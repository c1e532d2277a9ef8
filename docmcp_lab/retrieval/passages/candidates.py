"""The blocks of a chunk that may compete for a reply, with the features that do not depend on the query."""

import math
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from docmcp_lab.retrieval.index.chunks import Chunk
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.passages.blocks import (
    Block,
    get_announced_blocks,
    is_fragment,
    is_navigation_section,
    split_blocks,
)

# Blocks from this position in their section onward count alike, as do all blocks of a page without headings.
_MAX_POSITION = 4
_MAX_CACHED_CHUNKS = 256


class Candidate(NamedTuple):
    """Block `position` of the chunk `chunk_index`, and the blocks after it that it announces."""

    chunk_index: int
    chunk: Chunk
    position: int
    block: Block
    announced: Sequence[Block] = ()


class ChunkCandidates(NamedTuple):
    """`features` has a row for each candidate: its log size, its log position, and whether it is code."""

    candidates: list[Candidate]
    features: list[tuple[float, float, bool]]


_caches: WeakKeyDictionary[Corpus, dict[int, ChunkCandidates]] = WeakKeyDictionary()


def list_candidates(corpus: Corpus, chunk_indexes: Sequence[int]) -> list[ChunkCandidates]:
    """The searches of one task return to the same chunks, so the recent ones stay parsed."""
    cache = _caches.get(corpus)
    if cache is None or len(cache) > _MAX_CACHED_CHUNKS:
        cache = _caches[corpus] = {}
    return [
        cache.get(index) or cache.setdefault(index, _analyze_chunk(corpus, index)) for index in chunk_indexes
    ]


def _analyze_chunk(corpus: Corpus, index: int) -> ChunkCandidates:
    chunk = corpus.chunks[index]
    blocks = () if is_navigation_section(chunk.headings) else split_blocks(chunk.markdown)
    starts_page, starts_section = index == corpus.first_chunk.item(chunk.page), corpus.starts_section(index)
    candidates, rows = [], []
    for position, block in enumerate(blocks):
        # The code after a page's first line is a signature, which `find_declaration` shortens.
        is_summary = starts_page and not position and not block.text.endswith(":")
        announced = () if is_summary else get_announced_blocks(blocks, position)
        is_incomplete = all(item.is_navigation for item in announced) if announced else is_fragment(block)
        if block.is_navigation or is_incomplete:
            continue
        section_position = min(position, _MAX_POSITION) if starts_section else _MAX_POSITION
        candidates.append(Candidate(index, chunk, position, block, announced))
        rows.append((math.log(block.size + 20), math.log1p(section_position), block.is_code))
    return ChunkCandidates(candidates, rows)
