"""The record that identifies a model, and the interface that its runtimes implement."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from docmcp_lab.core.storage.arrays import Array

type TextInput = str | tuple[str, str]

# Increment a version when compiled files or cached outputs of that kind become invalid.
_VERSION_BY_KIND = {"embedding": 3, "reranker": 2, "sparse": 1, "late_interaction": 1}
# The kinds whose output for a text is a matrix with a variable row count, and its stored type.
DTYPE_BY_RAGGED_KIND = {"sparse": np.float32, "late_interaction": np.float16}


class ModelSpec(NamedTuple):
    """`kind` is "embedding", "reranker", "sparse", "late_interaction" or "llm".

    `name` is a hub name, a directory, or the name by which `endpoint` knows the model.
    """

    kind: str
    name: str
    revision: str
    runtime: str = "compiled"
    endpoint: str = ""
    key_env: str = ""

    @classmethod
    def from_settings(cls, kind: str, settings: Mapping[str, Any]) -> ModelSpec:
        spec = cls(kind, settings["model"], settings["revision"], settings["runtime"])
        if endpoint := settings.get("endpoint"):
            return spec._replace(runtime="remote", endpoint=endpoint, key_env=settings["key_env"])
        return spec

    @property
    def relative_path(self) -> Path:
        """The location of the files that `runtime` loads, within a models directory."""
        return Path(self.revision, "original" if self.runtime == "torch" else self.format_name)

    @property
    def cache_key(self) -> str:
        """Identifies the outputs. A remote model has only the `revision` that its user gives it."""
        key = f"{self.endpoint} {self.name} {self.revision}" if self.endpoint else self.revision
        # Existing labs have cached their vectors under the revision alone.
        return key if self.kind == "embedding" else f"{self.format_name} {key}"

    @property
    def format_name(self) -> str:
        return f"{self.kind}-{_VERSION_BY_KIND[self.kind]}"


class Encoder(Protocol):
    def embed(self, texts: Sequence[str], role: str, prompt: str | None = None) -> Array:
        """One vector per text. `role` is "query" or "document"; `prompt` replaces the model's prefix."""

    def score(self, pairs: Sequence[tuple[str, str]]) -> Array:
        """One cross-encoder logit per (query, document) pair."""


class RaggedEncoder(Protocol):
    def embed_ragged(self, texts: Sequence[str], role: str) -> list[Array]:
        """Per text, the rows (term id, weight) of a sparse model, or else one vector per token."""


def pack_sparse_vector(weights: Array) -> Array:
    term_ids = np.flatnonzero(weights)
    return np.column_stack((term_ids, weights[term_ids])).astype(np.float32)


def normalize_vectors(vectors: Array) -> Array:
    norms = np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return np.asarray(vectors / norms, np.float32)
