"""Product quantization at four bits for every two dimensions (André et al. 2015, "PQ Fast Scan")."""

import hashlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.storage.arrays import Array, Arrays, open_random_access
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.index.embeddings import VECTOR_SCALE, Embedding, StoredVectors

_TRAINING_SAMPLE_SIZE = 5000
_TRAINING_ITERATIONS = 10
_BLOCK_SIZE = 10_000


def load_quantized_index(corpus: Corpus, embedding: Embedding, over: str, vectors: StoredVectors) -> Any:
    """A FAISS index of the live `vectors`, assembled from each segment's stored codes.

    All segments share a quantizer, so an edit encodes only its own rows. A lab has one for each factor of
    four in corpus size, so that a large corpus never uses one that was trained on a small part of it.
    """
    import faiss

    size_class = len(vectors).bit_length() // 2
    name = f"quantizer-{compute_digest(embedding._replace(query_prompt=None), over, size_class)[:12]}"
    quantizer = corpus.load_shared_arrays(name, lambda: _train_quantizer(vectors))
    index = _create_index(len(quantizer["center"]))
    faiss.copy_array_to_vector(np.array(quantizer["centroids"]), index.pq.centroids)
    index.is_trained = True

    checksum = hashlib.sha256(quantizer["centroids"].data).hexdigest()
    code_columns = []
    for segment, vectors_name, column in zip(corpus.segments, vectors.names, vectors.columns, strict=True):
        encode = partial(_encode_vectors, index, quantizer["center"], column)
        codes = segment.load_arrays(f"codes-{compute_digest(vectors_name, checksum)[:12]}", encode)["codes"]
        code_bytes = open_random_access(codes)[0 : codes.nbytes]
        code_columns.append(np.frombuffer(code_bytes, np.uint8).reshape(codes.shape))
    index.add_sa_codes(vectors.row_map.take(code_columns, np.arange(len(vectors))))
    return faiss.IndexPQFastScan(index)


def _create_index(dimensions: int) -> Any:
    import faiss

    code_count = dimensions // 2 if dimensions % 2 == 0 else dimensions
    return faiss.IndexPQ(dimensions, code_count, 4, faiss.METRIC_INNER_PRODUCT)


def _train_quantizer(vectors: StoredVectors) -> Iterator[Arrays]:
    import faiss

    sample = vectors.sample(_TRAINING_SAMPLE_SIZE)
    # Subtracting one vector from every row does not change the order of inner products.
    center = sample.mean(axis=0)
    index = _create_index(len(center))
    index.pq.cp.niter = _TRAINING_ITERATIONS
    index.train(sample - center)
    yield {"center": center, "centroids": faiss.vector_to_array(index.pq.centroids)}


def _encode_vectors(index: Any, center: Array, scaled_vectors: Array) -> Iterator[Arrays]:
    for start in range(0, len(scaled_vectors), _BLOCK_SIZE):
        block = scaled_vectors[start : start + _BLOCK_SIZE].astype(np.float32) / VECTOR_SCALE
        yield {"codes": index.sa_encode(block - center)}
