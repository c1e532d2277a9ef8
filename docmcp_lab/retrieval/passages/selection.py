"""`select_passages`, the only code that decides which text a reply shows."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.contracts import StageResult
from docmcp_lab.retrieval.index.chunks import Chunk
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.passages.blocks import (
    ELLIPSIS,
    Block,
    is_navigation_chunk,
    split_blocks,
    truncate_block,
)
from docmcp_lab.retrieval.passages.candidates import Candidate
from docmcp_lab.retrieval.passages.layout import format_heading_path, format_page_label
from docmcp_lab.retrieval.passages.matching import find_best_chunks
from docmcp_lab.retrieval.passages.scoring import (
    ScoredBlocks,
    score_blocks,
    score_chunks,
    weigh_chunk_features,
)
from docmcp_lab.retrieval.passages.symbols import find_declaration
from docmcp_lab.retrieval.query import Query
from docmcp_lab.retrieval.ranking import DEFAULT_DEPTH

_BYTES_PER_CANDIDATE_CHUNK = 160
_MIN_CANDIDATE_CHUNKS = 16
# Blocks whose log-odds are further below the best block's are not worth their tokens.
# Fewer pages than a full ranking get standardised scores that lie further apart.
_MAX_SCORE_GAP, _MAX_SCORE_GAP_AMONG_FEW = 6.5, 10.0
# A block's priority falls by this times log(1 + the bytes of better blocks of its section / _SECTION_BYTES).
_SECTION_PENALTY, _SECTION_BYTES = 0.5, 140
# The best blocks bring the code that follows them even if they do not announce it.
_BLOCKS_WITH_EXAMPLE = 2
# What a block announces may take this share of the budget, and counts this much toward its size.
_ANNOUNCED_SHARE, _ANNOUNCED_WEIGHT = 0.2, 0.5
# The best pages are named even without a passage, within this share of the budget.
_LISTED_SHARE = 0.08
# So many symbols show their signature even if only their summary was selected.
_SYMBOLS_WITH_SIGNATURE = 2
# A block's separator, and an ellipsis before it or after it.
_BLOCK_OVERHEAD = 7
_MIN_BLOCK_BYTES = 80


@dataclass(frozen=True, slots=True)
class Passage:
    """Text of one chunk. An ellipsis stands for omitted blocks. `start` is the chunk's offset in its page."""

    text: str
    headings: tuple[str, ...]
    score: float
    anchor: str = field(default="", repr=False)
    start: int = field(default=0, repr=False)


def select_passages(
    result: StageResult, corpus: Corpus, query: Query, limit: int, max_bytes: int | None
) -> dict[int, list[Passage]]:
    """The passages of the best `limit` pages by page index, best first.

    With their headers they fit in `max_bytes`. Without a budget, every page has at least one whole chunk.
    """
    if not len(result.ranking.pages):
        return {}
    chunk_indexes, chunk_features = score_chunks(result, corpus, query, limit)
    if max_bytes is None:
        return _select_whole_chunks(result, corpus, query, limit, chunk_indexes, chunk_features)
    count = max(_MIN_CANDIDATE_CHUNKS, max_bytes // _BYTES_PER_CANDIDATE_CHUNK)
    blocks = score_blocks(corpus, query, chunk_indexes[:count], chunk_features[:count])
    selection = _Selection(corpus, max_bytes)
    selection.reserve_pages(result.ranking.pages[:limit].tolist(), int(max_bytes * _LISTED_SHARE))
    max_gap = _MAX_SCORE_GAP if len(result.ranking.pages) >= DEFAULT_DEPTH else _MAX_SCORE_GAP_AMONG_FEW
    for rank, (candidate, score) in enumerate(_prioritize_blocks(blocks, max_gap)):
        if selection.remaining_bytes < _MIN_BLOCK_BYTES and rank:
            break
        if rank < _BLOCKS_WITH_EXAMPLE and not candidate.announced:
            candidate = candidate._replace(announced=_get_following_code(candidate))
        selection.add_block(candidate, score, truncate=not rank)
    return selection.build_passages()


def _prioritize_blocks(blocks: ScoredBlocks, max_gap: float) -> Iterator[tuple[Candidate, float]]:
    """In order of probability per byte, with diminishing returns within a section."""
    candidates, scores = blocks.candidates, blocks.scores
    if not candidates:
        return
    sizes = [
        block.size + 30 + (_ANNOUNCED_WEIGHT * announced[0].size if announced else 0)
        for _, _, _, block, announced in candidates
    ]
    priorities = scores - np.log(sizes)
    order = (-priorities).argsort(kind="stable")
    order = order[priorities[order] >= priorities[order[0]] - max_gap]
    section_bytes: Counter[object] = Counter()
    penalized = {}
    for row, priority in zip(order.tolist(), priorities[order].tolist(), strict=True):
        index, chunk, _, block, _ = candidates[row]
        section = (chunk.page, chunk.anchor) if chunk.headings else index
        penalized[row] = _SECTION_PENALTY * math.log1p(section_bytes[section] / _SECTION_BYTES) - priority
        section_bytes[section] += block.size
    for row in sorted(penalized, key=penalized.__getitem__):
        yield candidates[row], scores.item(row)


def _get_following_code(candidate: Candidate) -> Sequence[Block]:
    following = split_blocks(candidate.chunk.markdown)[candidate.position + 1 :][:1]
    return following if following and following[0].is_code else ()


class _Selection:
    """The blocks chosen so far, and what remains of the budget."""

    def __init__(self, corpus: Corpus, max_bytes: int) -> None:
        self.remaining_bytes = max_bytes
        self._max_announced_bytes = int(max_bytes * _ANNOUNCED_SHARE)
        self._corpus = corpus
        self._blocks: dict[int, dict[int, Block]] = defaultdict(dict)
        self._chunks: dict[int, tuple[Chunk, float]] = {}
        self._shown_texts: set[str] = set()
        # The page labels, heading paths and table headers that have been charged.
        self._charged: set[object] = set()
        self._declarations: dict[int, list[Candidate]] = {}
        # The pages whose declaration is shown.
        self._symbol_pages: set[int] = set()

    def reserve_pages(self, pages: list[int], max_bytes: int) -> None:
        snapshot = self._corpus.snapshot
        for page in pages:
            size = self._measure_page_label(snapshot.ids[page], snapshot.titles[page])
            if (max_bytes := max_bytes - size) < 0:
                return
            self._charged.add(page)
            self.remaining_bytes -= size

    def add_block(self, candidate: Candidate, score: float, *, truncate: bool) -> None:
        """Add a block with what it announces and its symbol's declaration, unless it repeats a block.

        If they do not all fit, nothing is added, or with `truncate` as much of the block as fits.
        """
        block = candidate.block
        if block.size + _BLOCK_OVERHEAD > self.remaining_bytes and not truncate:
            return
        if candidate.position in self._blocks.get(candidate.chunk_index, ()):
            return
        if block.text in self._shown_texts and all(
            item.text in self._shown_texts for item in candidate.announced
        ):
            return
        declaration = self._get_declaration(candidate)
        group = (candidate, *self._iterate_announced(candidate), *declaration)
        if self._add_all({(item.chunk_index, item.position): item for item in group}.values(), score):
            self._symbol_pages.update(item.chunk.page for item in declaration)
        elif truncate and not self._add_all([candidate], score):
            overhead = sum(self._list_costs(candidate).values()) - block.size
            if prefix := truncate_block(block, self.remaining_bytes - overhead):
                self._add_all([candidate._replace(block=prefix)], score)

    def build_passages(self) -> dict[int, list[Passage]]:
        passages = defaultdict(list)
        for index, (chunk, score) in self._chunks.items():
            text = _join_blocks(self._blocks[index]) + (
                f"\n{ELLIPSIS}" if self._omits_next_block(index, chunk) else ""
            )
            start = int(self._corpus.chunk_starts[index])
            passages[chunk.page].append(Passage(text, chunk.headings, score, chunk.anchor, start))
        return passages

    def _omits_next_block(self, index: int, chunk: Chunk) -> bool:
        """Whether the block that follows the chunk's last selected one in its section is omitted."""
        if max(self._blocks[index]) < len(split_blocks(chunk.markdown)) - 1:
            return True
        is_last_chunk = index + 1 == self._corpus.first_chunk[chunk.page + 1]
        if is_last_chunk or 0 in self._blocks.get(index + 1, ()):
            return False
        return not self._corpus.starts_section(index + 1)

    def _iterate_announced(self, candidate: Candidate) -> Iterator[Candidate]:
        remaining_bytes = self._max_announced_bytes
        for position, block in enumerate(candidate.announced, candidate.position + 1):
            if position in self._blocks.get(candidate.chunk_index, ()):
                continue
            prefix = block if block.size <= remaining_bytes else None
            if not prefix and (block.is_code or position == candidate.position + 1):
                prefix = truncate_block(block, remaining_bytes)
            if not prefix:
                return
            remaining_bytes -= block.size
            yield candidate._replace(position=position, block=prefix)

    def _get_declaration(self, candidate: Candidate) -> list[Candidate]:
        """The summary and signature of the candidate's page, if that documents a symbol."""
        page = candidate.chunk.page
        is_summary = not candidate.chunk.headings and not candidate.block.is_code
        if page in self._symbol_pages or (is_summary and len(self._symbol_pages) >= _SYMBOLS_WITH_SIGNATURE):
            return []
        if page not in self._declarations:
            self._declarations[page] = find_declaration(self._corpus, page)
        return [
            item
            for item in self._declarations[page]
            if item.position not in self._blocks.get(item.chunk_index, ())
        ]

    def _add_all(self, candidates: Collection[Candidate], score: float) -> bool:
        costs = {key: size for candidate in candidates for key, size in self._list_costs(candidate).items()}
        if sum(costs.values()) > self.remaining_bytes:
            return False
        self.remaining_bytes -= sum(costs.values())
        self._charged.update(costs)
        for index, chunk, position, block, _ in candidates:
            self._blocks[index][position] = block
            self._chunks.setdefault(index, (chunk, score))
            self._shown_texts.add(block.text)
        return True

    def _list_costs(self, candidate: Candidate) -> dict[object, int]:
        """The bytes of the block and of each header that it would add, by a key for `_charged`."""
        index, chunk, position, block, _ = candidate
        size = block.size + len(block.item_start.encode()) + _BLOCK_OVERHEAD
        costs: dict[object, int] = {(index, position): size}
        if chunk.page not in self._charged:
            costs[chunk.page] = self._measure_page_label(chunk.page_id, chunk.title)
        if (section := (chunk.page, chunk.headings)) not in self._charged:
            has_sibling = (parent := (chunk.page, chunk.headings[:-1], "parent")) in self._charged
            path = format_heading_path(chunk.headings, chunk.headings if has_sibling else ())
            costs |= {section: len(f"\n### {path}\n".encode()), parent: 0}
        if block.table_header and (table := (index, block.table_header)) not in self._charged:
            costs[table] = len(block.table_header.encode()) + 2
        return costs

    def _measure_page_label(self, page_id: str, title: str) -> int:
        return len(f"\n\n## {format_page_label(page_id, title)}".encode())


def _join_blocks(blocks: dict[int, Block]) -> str:
    """The blocks in document order, with an ellipsis wherever some between them are omitted."""
    parts: list[str] = []
    previous_position, table_header = -1, ""
    for position, block in sorted(blocks.items()):
        is_adjacent = position == previous_position + 1
        opens_table = block.table_header != table_header and block.table_header
        if parts and is_adjacent:
            parts.append("\n\n" if opens_table else block.separator)
        elif parts:
            parts.append(f"\n{ELLIPSIS}\n")
        if opens_table:
            parts.append(f"{block.table_header}\n")
        parts.append(block.text if is_adjacent else block.item_start + block.text)
        previous_position, table_header = position, block.table_header
    return "".join(parts)


def _select_whole_chunks(
    result: StageResult, corpus: Corpus, query: Query, limit: int, chunk_indexes: Array, features: Array
) -> dict[int, list[Passage]]:
    """Each page's best chunk, and its others that are among the best `limit` chunks of all pages."""
    ranking, scores = result.ranking.take(slice(limit)), weigh_chunk_features(features).tolist()
    passages: dict[int, list[Passage]] = defaultdict(list)
    pages = corpus.page_of_chunk[chunk_indexes].tolist()
    for rank, (index, page) in enumerate(zip(chunk_indexes.tolist(), pages, strict=True)):
        if rank < limit or page not in passages:
            chunk = corpus.chunks[index]
            if not is_navigation_chunk(chunk.headings, chunk.markdown):
                passages[page].append(_create_whole_passage(corpus, index, chunk, scores[rank]))
    unmatched = ranking.take(np.array([page not in passages for page in ranking.pages.tolist()]))
    for index in find_best_chunks(corpus, query.text, unmatched):
        chunk = corpus.chunks[index]
        passages[chunk.page].append(_create_whole_passage(corpus, index, chunk, min(scores, default=0.0)))
    return passages


def _create_whole_passage(corpus: Corpus, index: int, chunk: Chunk, score: float) -> Passage:
    return Passage(chunk.markdown, chunk.headings, score, chunk.anchor, int(corpus.chunk_starts[index]))
