"""Runs the command line with mock document vectors, for corpora that a CPU would take hours to embed.

    python mock_encoder.py REAL_LAB ARGUMENTS...

A chunk gets the vector of the same text in REAL_LAB, or else of any chunk there, moved by noise to a cosine
of about 0.95. All else, the vector cache included, is the product's own work.
"""

import sys
import zlib
from unittest.mock import patch

import numpy as np
from context import load_chunk_vectors

from docmcp_lab import Lab
from docmcp_lab.cli import main
from docmcp_lab.retrieval.models.registry import ModelRegistry

NOISE = 0.33


class MockEncoder:
    def __init__(self, lab):
        self.vectors = load_chunk_vectors(lab)
        self.rows = {chunk.body: row for row, chunk in enumerate(lab.engine.get_retriever().corpus.chunks)}

    def embed(self, texts, role, prompt=None):
        hashes = [zlib.crc32(text.encode()) for text in texts]
        rows = [
            self.rows.get(text.partition("\n")[2], text_hash % len(self.vectors))
            for text, text_hash in zip(texts, hashes, strict=True)
        ]
        dimensions = self.vectors.shape[1]
        noise = np.random.default_rng(hashes).standard_normal((len(texts), dimensions), np.float32)
        return self.vectors[rows] + noise * (NOISE / dimensions**0.5)


def mock_document_encoder(real_lab):
    """A context manager inside which documents get mock vectors. Queries still use the model."""
    return patch.object(ModelRegistry, "load_document_encoder", return_value=MockEncoder(real_lab))


if __name__ == "__main__":
    with mock_document_encoder(Lab(sys.argv[1])):
        main(sys.argv[2:])
