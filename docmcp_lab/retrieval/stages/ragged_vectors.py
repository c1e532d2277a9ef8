"""Stores a sparse or late-interaction model's output for each chunk of a segment."""

from collections.abc import Iterator
from contextlib import closing
from itertools import batched

import numpy as np

from docmcp_lab.core.progress import track_progress
from docmcp_lab.core.storage.arrays import Arrays
from docmcp_lab.retrieval.index.chunks import ChunkedSegment
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.models.cached_calls import encode_documents_cached
from docmcp_lab.retrieval.models.spec import DTYPE_BY_RAGGED_KIND, ModelSpec


def embed_segment(corpus: Corpus, segment: ChunkedSegment, spec: ModelSpec, width: int) -> Iterator[Arrays]:
    """`rows` is the concatenation of the chunks' matrices, and `row_counts` their lengths."""
    batches = (
        (segment.segment.set_name, [chunk.text for chunk in chunks])
        for chunks in batched(segment.chunks, corpus.models.get_text_batch_size())
    )
    dtype = DTYPE_BY_RAGGED_KIND[spec.kind]
    results = encode_documents_cached(corpus.cache, corpus.models, spec, None, batches)
    with closing(results), track_progress(range(len(segment.chunks)), "Embedding", unit="chunks") as bar:
        for entries in results:
            matrices = [np.frombuffer(entry, dtype).reshape(-1, width) for entry in entries]
            yield {"rows": np.concatenate(matrices), "row_counts": np.array(list(map(len, matrices)))}
            bar.update(len(entries))
