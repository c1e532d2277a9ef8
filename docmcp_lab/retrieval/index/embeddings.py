"""A corpus's vectors under one model. Each distinct text is encoded once and then cached."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import batched, count, tee
from typing import NamedTuple

import numpy as np

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.progress import track_progress
from docmcp_lab.core.storage.arrays import Array, Arrays
from docmcp_lab.retrieval.index.chunks import ChunkedSegment
from docmcp_lab.retrieval.index.corpus import Corpus, derived
from docmcp_lab.retrieval.models.spec import ModelSpec, normalize_vectors
from docmcp_lab.retrieval.query import SearchContext

CHUNK_VECTORS_PREFIX = "chunk_vectors-"
# Unit vectors are stored as 16-bit integers: half the size of floats, and a cosine moves by about 0.00001.
VECTOR_SCALE = 32767
_WHITENING_SAMPLE_SIZE = 10_000
_PAGE_BATCH_SIZE = 2000


class Embedding(NamedTuple):
    """A pinned embedding model with its prompts. A prompt of None selects the model's default."""

    model: str
    revision: str
    runtime: str = "compiled"
    query_prompt: str | None = None
    document_prompt: str | None = None
    endpoint: str = ""
    key_env: str = ""

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec.from_settings("embedding", self._asdict())


def embed_queries(corpus: Corpus, embedding: Embedding, contexts: Sequence[SearchContext]) -> Array:
    """A unit vector for each context's query. Those that no stage has embedded yet form one batch."""
    if pending := [context for context in contexts if embedding not in context.memo]:
        texts = [context.query.text for context in pending]
        vectors = corpus.models.load_encoder(embedding.spec).embed(texts, "query", embedding.query_prompt)
        for context, vector in zip(pending, normalize_vectors(vectors), strict=True):
            context.memo[embedding] = vector
    return np.array([context.memo[embedding] for context in contexts])


class StoredVectors:
    """One unit vector per chunk, or per page the normalized mean of its chunks' vectors.

    `columns` has each segment's vectors, multiplied by `VECTOR_SCALE`, and `names` their index names.
    """

    def __init__(self, corpus: Corpus, embedding: Embedding, over: str) -> None:
        self.row_map = corpus.get_row_map(over)
        self.names: list[str] = []
        self.columns: list[Array] = []
        for index, segment in enumerate(corpus.segments):
            name, arrays = _load_chunk_vectors(corpus, index, embedding._replace(query_prompt=None))
            if over == "pages":
                name = f"page_{name}"
                arrays = segment.load_arrays(name, partial(_average_by_page, segment, arrays["vectors"]))
            self.names.append(name)
            self.columns.append(arrays["vectors"])

    def __len__(self) -> int:
        return len(self.row_map)

    def take_scaled(self, indexes: Array) -> Array:
        return self.row_map.take(self.columns, indexes).astype(np.float32)

    def sample(self, max_count: int) -> Array:
        """Evenly spaced unit vectors. They depend on the live pages alone, not on their segments."""
        return self.take_scaled(np.arange(0, len(self), -(-len(self) // max_count))) / VECTOR_SCALE


def load_vectors(corpus: Corpus, embedding: Embedding, over: str) -> Array:
    """All unit vectors of `StoredVectors`, in memory."""
    vectors = StoredVectors(corpus, embedding, over)
    return vectors.sample(len(vectors))


@derived
def load_whitening(corpus: Corpus, embedding: Embedding, strength: float) -> Iterator[Arrays]:
    """A `matrix` that shrinks a query vector along the principal components of the chunk vectors."""
    sample = StoredVectors(corpus, embedding, "chunks").sample(_WHITENING_SAMPLE_SIZE)
    variances, components = np.linalg.eigh(np.cov(sample.T, bias=True, dtype=np.float32))
    # Adding 1 bounds the scale of the components that have no variance in a small corpus.
    scales = (1 + variances / max(variances.mean(), 1e-9)) ** -strength
    yield {"matrix": ((components * scales) @ components.T).astype(np.float32)}


def _load_chunk_vectors(corpus: Corpus, segment_index: int, embedding: Embedding) -> tuple[str, Arrays]:
    """Deleted chunks never reach a model. If an undone edit revives one, the index gets a new generation."""
    segment, live_mask = corpus.segments[segment_index], corpus.chunk_map.get_live_mask(segment_index)
    generations = count()
    while True:
        name = CHUNK_VECTORS_PREFIX + compute_digest(embedding, next(generations))[:12]
        arrays = segment.load_arrays(name, lambda: _embed_chunks(corpus, segment, embedding, live_mask))
        if not live_mask[arrays["skipped_rows"]].any():
            return name, arrays


def _embed_chunks(
    corpus: Corpus, segment: ChunkedSegment, embedding: Embedding, live_mask: Array
) -> Iterator[Arrays]:
    """The rows outside `live_mask` get zero vectors."""
    from docmcp_lab.retrieval.models.cached_calls import compute_document_key, embed_documents_cached

    spec, prompt, chunks = embedding.spec, embedding.document_prompt, segment.chunks
    live_rows: list[int] = np.flatnonzero(live_mask).tolist()
    row_batches = list(batched(live_rows, corpus.models.get_text_batch_size()))
    text_batches, submitted = tee([chunks[row].text for row in rows] for rows in row_batches)
    batches = ((segment.segment.set_name, texts) for texts in submitted)
    results = embed_documents_cached(corpus.cache, corpus.models, spec, prompt, batches)
    block_start = 0
    with closing(results), track_progress(live_rows, "Embedding", unit="chunks") as bar:
        for vectors, rows, texts in zip(results, row_batches, text_batches, strict=True):
            block_end = len(chunks) if rows is row_batches[-1] else rows[-1] + 1
            block = np.zeros((block_end - block_start, vectors.shape[1]), np.int16)
            block[np.array(rows) - block_start] = np.rint(vectors * VECTOR_SCALE)
            keys = bytes.fromhex("".join(compute_document_key(spec, prompt, text) for text in texts))
            yield {"vectors": block, "cache_keys": np.frombuffer(keys, "<u8").reshape(len(rows), -1)}
            block_start = block_end
            bar.update(len(rows))
    yield {"skipped_rows": np.flatnonzero(~live_mask)}


def _average_by_page(segment: ChunkedSegment, chunk_vectors: Array) -> Iterator[Arrays]:
    for first in range(0, len(segment.pages), _PAGE_BATCH_SIZE):
        bounds = segment.first_chunk[first : first + _PAGE_BATCH_SIZE + 1]
        block = chunk_vectors[bounds[0] : bounds[-1]]
        sums = np.add.reduceat(block, bounds[:-1] - bounds[0], dtype=np.float64)
        yield {"vectors": np.rint(normalize_vectors(sums) * VECTOR_SCALE).astype(np.int16)}
