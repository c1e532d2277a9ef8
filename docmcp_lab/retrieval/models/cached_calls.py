"""Cached calls of encoders, rerankers and LLMs. A failure raises, so it is never cached."""

import json
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, tee
from typing import Any, NamedTuple

import numpy as np

from docmcp_lab.core.cluster import map_on_cluster
from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.settings import Settings
from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.core.storage.cache import Cache
from docmcp_lab.retrieval.models import gpu_worker
from docmcp_lab.retrieval.models.registry import ModelRegistry
from docmcp_lab.retrieval.models.resolver import find_model_directory
from docmcp_lab.retrieval.models.spec import DTYPE_BY_RAGGED_KIND, Encoder, ModelSpec, normalize_vectors
from docmcp_lab.retrieval.query import CachePolicy, SearchContext


def compute_document_key(spec: ModelSpec, prompt: str | None, text: str) -> str:
    return compute_digest(spec.cache_key, prompt, text)


class _Task(NamedTuple):
    """`cumulative_count` includes the uncached texts of the earlier batches."""

    texts_by_key: dict[str, str]
    cumulative_count: int


def embed_documents_cached(
    cache: Cache,
    models: ModelRegistry,
    spec: ModelSpec,
    prompt: str | None,
    batches: Iterable[tuple[str, Sequence[str]]],
) -> Generator[Array]:
    """The unit vectors of each (cache owner, texts) batch. Only texts that are not cached are encoded."""
    with closing(encode_documents_cached(cache, models, spec, prompt, batches)) as results:
        for entries in results:
            vectors = np.frombuffer(b"".join(entries), np.float16).reshape(len(entries), -1)
            yield normalize_vectors(vectors.astype(np.float32))


def encode_documents_cached(
    cache: Cache,
    models: ModelRegistry,
    spec: ModelSpec,
    prompt: str | None,
    batches: Iterable[tuple[str, Sequence[str]]],
) -> Generator[list[bytes]]:
    """The model's output for each text of each batch, as the bytes of an array."""
    missing_count = 0

    def look_up_batch(batch: tuple[str, Sequence[str]]) -> tuple[str, list[str], dict[str, bytes], _Task]:
        nonlocal missing_count
        owner, texts = batch
        keys = [compute_document_key(spec, prompt, text) for text in texts]
        cached_entries = cache.get(keys)
        missing = {key: text for key, text in zip(keys, texts, strict=True) if key not in cached_entries}
        missing_count += len(missing)
        return owner, keys, cached_entries, _Task(missing, missing_count)

    lookups, submitted = tee(map(look_up_batch, batches))
    with closing(_run_tasks(models, spec, prompt, (task for *_, task in submitted))) as results:
        for computed_entries, (owner, keys, cached_entries, _) in zip(results, lookups, strict=True):
            # Each batch is cached when it completes, so an interrupted run resumes.
            cache.put(computed_entries, owner)
            entries = cached_entries | computed_entries
            yield [entries[key] for key in keys]


def _run_tasks(
    models: ModelRegistry, spec: ModelSpec, prompt: str | None, tasks: Iterator[_Task]
) -> Generator[dict[str, bytes]]:
    """On the cluster, or else in this process until there are enough texts for the GPU's worker."""
    directory = find_model_directory(spec.name)
    worker_spec = spec._replace(name=str(directory.resolve())) if directory else spec
    if models.cluster is not None:
        encode = partial(_encode_on_cluster, models.device, worker_spec, prompt)
        yield from map_on_cluster(models.cluster, encode, tasks)
        return
    for task in tasks:
        if task.cumulative_count >= gpu_worker.MIN_TEXT_COUNT and gpu_worker.is_worker_useful(models, spec):
            encode = partial(_encode_on_worker, models.settings, worker_spec, prompt)
            yield from gpu_worker.pool.map(encode, chain([task], tasks))
        else:
            yield _encode_documents(models, spec, prompt, task)


def _encode_documents(
    models: ModelRegistry, spec: ModelSpec, prompt: str | None, task: _Task
) -> dict[str, bytes]:
    if not (texts := task.texts_by_key):
        return {}
    if dtype := DTYPE_BY_RAGGED_KIND.get(spec.kind):
        ragged_encoder = models.load_ragged_encoder(spec, task.cumulative_count)
        matrices = ragged_encoder.embed_ragged(list(texts.values()), "document")
        return {key: matrix.astype(dtype).tobytes() for key, matrix in zip(texts, matrices, strict=True)}
    encoder = models.load_document_encoder(spec, task.cumulative_count)
    vectors = encoder.embed(list(texts.values()), "document", prompt)
    return dict(zip(texts, map(bytes, normalize_vectors(vectors).astype(np.float16)), strict=True))


def _encode_on_worker(settings: Settings, *arguments: Any) -> dict[str, bytes]:
    return _encode_documents(ModelRegistry(settings), *arguments)


def _encode_on_cluster(device: str, *arguments: Any) -> dict[str, bytes]:
    """A worker downloads its own copy of the pinned model, so no shared file system is needed."""
    return _encode_on_worker(Settings.load(device=device), *arguments)


def score_pairs_cached(
    cache: Cache, encoder: Encoder, spec: ModelSpec, pairs: Sequence[tuple[str, str]], policy: CachePolicy
) -> Array:
    keys = [compute_digest(spec.cache_key, *pair) for pair in pairs]
    entries = {} if policy is CachePolicy.BYPASS else cache.get(keys)
    if missing := {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in entries}:
        scores = encoder.score(list(missing.values())).astype(np.float64)
        computed_entries = dict(zip(missing, (score.tobytes() for score in scores), strict=True))
        cache.put(computed_entries)
        entries |= computed_entries
    return np.frombuffer(b"".join(entries[key] for key in keys), np.float64)


def call_llm_cached(
    cache: Cache, request: object, ask: Callable[[], tuple[Any, int]], context: SearchContext | None = None
) -> Any:
    """The JSON reply to `request`; `ask` runs on a cache miss. Tokens and time are added to `context`."""
    key = compute_digest("llm", request)
    if stored := cache.get([key]):
        answer, tokens, replayed = json.loads(stored[key])
    else:
        started, replayed = time.perf_counter(), 0.0
        answer, tokens = ask()
        cache.put({key: json.dumps([answer, tokens, time.perf_counter() - started]).encode()})
    if context is not None:
        context.llm_usage.tokens += tokens
        context.llm_usage.replayed_seconds += replayed
    return answer
