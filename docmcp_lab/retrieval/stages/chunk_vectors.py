"""The vectors and the encoder of `dense`, for a stage of the user's."""

import numpy as np
from numpy.typing import ArrayLike

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.index.embeddings import VECTOR_SCALE, Embedding, StoredVectors, embed_queries
from docmcp_lab.retrieval.query import Query, SearchContext
from docmcp_lab.retrieval.stages.retrievers.dense import pin_embedding_model


class ChunkVectors:
    """`vectors[indexes]` are the unit vectors of those `corpus.chunks` under `model`, by default dense's."""

    def __init__(self, corpus: Corpus, *, model: str = "", revision: str = "") -> None:
        pinned = pin_embedding_model(corpus, {"model": model, "revision": revision})
        self._corpus = corpus
        self._embedding = Embedding(pinned["model"], pinned["revision"])
        self._vectors = StoredVectors(corpus, self._embedding, "chunks")
        # An export ships the models that its stages have loaded when they are prepared.
        corpus.models.load_encoder(self._embedding.spec)

    def __len__(self) -> int:
        return len(self._vectors)

    def __getitem__(self, indexes: ArrayLike | slice) -> Array:
        rows = np.arange(len(self))[indexes] if isinstance(indexes, slice) else np.asarray(indexes, np.intp)
        vectors: Array = self._vectors.take_scaled(rows.ravel()) / VECTOR_SCALE
        return vectors[0] if rows.ndim == 0 else vectors

    def embed_query(self, text: str) -> Array:
        vector: Array = embed_queries(self._corpus, self._embedding, [SearchContext(Query(text))])[0]
        return vector
