"""The runtimes for sparse and late-interaction models, whose output size depends on the text."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from docmcp_lab.core.errors import ModelError
from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.models.runtimes.cpu import OnnxEncoder
from docmcp_lab.retrieval.models.runtimes.pytorch import load_torch_model
from docmcp_lab.retrieval.models.spec import ModelSpec, pack_sparse_vector

QUERY_TOKENIZER_FILE = "query_tokenizer.json"
# A sparse model's logits take about 30 MB per text.
_BATCH_SIZE = 32


class OnnxRaggedEncoder(OnnxEncoder):
    """Queries have their own tokenizer, whose padding is ColBERT's query expansion."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        from tokenizers import Tokenizer

        query_tokenizer = Tokenizer.from_file(str(directory / QUERY_TOKENIZER_FILE))
        self._tokenizers = {"query": query_tokenizer, "document": self._tokenizer}

    def embed_ragged(self, texts: Sequence[str], role: str) -> list[Array]:
        encodings = [self._tokenizers[role].encode(self.prompts[role] + text) for text in texts]
        outputs = self._run_graph(list(map(self._build_feed, encodings)))
        if (skipped_ids := self._manifest.get("skipped_token_ids")) is None:
            return list(map(pack_sparse_vector, outputs))
        return [
            vectors[~np.isin(encoding.ids, skipped_ids[role])]
            for vectors, encoding in zip(outputs, encodings, strict=True)
        ]

    def _build_feed(self, encoding: Any) -> dict[str, Array]:
        mask = [1] * len(encoding) if self._manifest["attends_to_expansion"] else encoding.attention_mask
        return {"input_ids": np.array([encoding.ids], np.int64), "attention_mask": np.array([mask], np.int64)}


class TorchRaggedEncoder:
    def __init__(self, spec: ModelSpec, directory: Path, device: str) -> None:
        self._name = spec.name
        self._lock = threading.Lock()
        dtype = "float32" if device == "cpu" else "float16"
        self._model = load_torch_model(spec.kind, spec.name, directory, device, dtype)

    def embed_ragged(self, texts: Sequence[str], role: str) -> list[Array]:
        with self._lock:
            matrices = encode_with_library(self._model, texts, role)
        if not all(np.isfinite(matrix).all() for matrix in matrices):
            raise ModelError(f"The model {self._name!r} overflows in float16. Use device='cpu'.")
        return matrices


def encode_with_library(model: Any, texts: Sequence[str], role: str) -> list[Array]:
    encode = model.encode_query if role == "query" else model.encode_document
    outputs = encode(list(texts), batch_size=_BATCH_SIZE, show_progress_bar=False)
    if not getattr(outputs, "is_sparse", False):
        return [matrix.float().cpu().numpy() for matrix in outputs]
    outputs = outputs.coalesce().cpu()
    rows, term_ids = outputs.indices().numpy()
    entries = np.column_stack((term_ids, outputs.values().float().numpy())).astype(np.float32)
    return np.split(entries, np.searchsorted(rows, np.arange(1, len(texts))))
