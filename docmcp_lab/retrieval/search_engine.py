"""Runs pipelines, alike in a notebook, on the command line and in an exported server."""

import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from docmcp_lab.core.settings import Settings
from docmcp_lab.core.storage.store_reader import StoreReader
from docmcp_lab.core.validation import validate_integer
from docmcp_lab.retrieval.hits import Hits, build_hits
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.index.manifest import SegmentIndex
from docmcp_lab.retrieval.index.snapshot import Snapshot
from docmcp_lab.retrieval.models.registry import ModelRegistry
from docmcp_lab.retrieval.models.resolver import get_directory_stamp
from docmcp_lab.retrieval.modes import derive_mode_pipeline
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.query import Query
from docmcp_lab.retrieval.retriever import Retriever
from docmcp_lab.retrieval.text.chunkers import Chunker, by_heading

if TYPE_CHECKING:
    from docmcp_lab.core.storage.cache import Cache

type Sets = str | Sequence[str] | None


class SearchEngine:
    """Thread-safe. It only reads its store, which is all that an export needs. A lab has an `Engine`."""

    def __init__(
        self,
        index: SegmentIndex,
        models: ModelRegistry,
        cache: Cache | None = None,
        own_directories: Sequence[Path] = (),
    ) -> None:
        self.store = index.store
        self.models = models
        self.cache = cache
        self._index = index
        self._own_directories = own_directories
        self._snapshot_caches: dict[tuple[str, ...], _SnapshotCache] = {}
        self._snapshot_lock = threading.Lock()

    def get_retriever(self, pipeline: Pipeline, sets: Sets = None) -> Retriever:
        """`pipeline` over the pages that `sets`, or all sets, hold now. A later sync does not affect it."""
        with self.store.begin_read():
            scope = self.store.resolve_scope(sets)
            with self._snapshot_lock:
                entry = self._snapshot_caches.get(key := tuple(scope))
                if entry is None or entry.snapshot.scope != scope:
                    self._close_snapshots(except_scope=self.store.resolve_scope())
                    entry = self._snapshot_caches[key] = _SnapshotCache(
                        Snapshot(self._index, scope), self.models, self.cache, self._own_directories
                    )
        return entry.get_retriever(pipeline, tuple(map(get_directory_stamp, pipeline.models)))

    def search(
        self,
        query: str | Query,
        *,
        pipeline: Pipeline,
        limit: int = 10,
        sets: Sets = None,
        max_tokens: int | None = None,
        fallback_reason: str = "",
        notes: Sequence[str] = (),
    ) -> Hits:
        """The best `limit` pages. `max_tokens` bounds their reply, with `notes`, and never changes the order.

        With a `fallback_reason`, only the keyword stages of the pipeline run, and the hits say why.
        """
        validate_integer("limit", limit)
        if max_tokens is not None:
            validate_integer("max_tokens", max_tokens)
        if fallback_reason:
            pipeline = derive_mode_pipeline(pipeline, "keyword")
        retriever = self.get_retriever(pipeline, sets)
        context = retriever.create_context(query)
        result = retriever.rank(context)
        if fallback_reason:
            result = result.with_fallback_note("keyword search", fallback_reason)
        result = result._replace(notes=(*result.notes, *notes))
        return build_hits(retriever, context, result, limit, max_tokens)

    def _close_snapshots(self, except_scope: Mapping[str, str]) -> None:
        """Forget every snapshot with a set whose fingerprint is not that in `except_scope`."""
        entries = self._snapshot_caches.items()
        self._snapshot_caches = {
            key: entry for key, entry in entries if entry.snapshot.scope.items() <= except_scope.items()
        }


def open_export_engine(settings: Settings) -> SearchEngine:
    """The engine of the export in `settings.lab`. It caches, compiles and downloads nothing."""
    store = StoreReader(settings.lab, frozen=True)
    return SearchEngine(SegmentIndex(store), ModelRegistry(settings, frozen=True))


class _SnapshotCache:
    """One snapshot's corpora and prepared stages, which all pipelines share."""

    def __init__(
        self, snapshot: Snapshot, models: ModelRegistry, cache: Cache | None, own_directories: Sequence[Path]
    ) -> None:
        self.snapshot = snapshot
        self._get_corpus = lru_cache(16)(lambda chunker: Corpus(snapshot, chunker, models, cache))
        self._get_pinned_retriever = lru_cache(512)(partial(Retriever, own_directories=own_directories))
        # A bound method would be a reference cycle, which keeps deleted segments mapped until a collection.
        self.get_retriever = lru_cache(512)(partial(_SnapshotCache._pin_pipeline, weakref.proxy(self)))

    def _pin_pipeline(self, pipeline: Pipeline, stamps: tuple[object, ...]) -> Retriever:
        """`stamps` is part of the cache's key, so that a modified model directory is pinned again."""
        inputs = tuple(self.get_retriever(input_pipeline, stamps) for input_pipeline in pipeline.inputs)
        chunker: Chunker = pipeline.chunker or (inputs[0].corpus.chunker if inputs else by_heading())
        corpus = self._get_corpus(chunker)
        if pin := pipeline.definition.pin:
            pipeline = pipeline.with_settings(**pin(corpus, pipeline.settings))
        pinned_inputs = tuple(retriever.pipeline for retriever in inputs)
        pinned = replace(pipeline, inputs=pinned_inputs, chunker=None if inputs else chunker)
        return self._get_pinned_retriever(pinned, corpus, inputs)
