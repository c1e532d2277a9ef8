"""A lab's engine: searches, with the lab's own pipeline, its cache and the deletion of stale indexes."""

import gc
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from docmcp_lab.core.errors import StageError
from docmcp_lab.core.settings import Settings
from docmcp_lab.core.storage.cache import Cache
from docmcp_lab.core.storage.store import Store
from docmcp_lab.core.storage.sync_errors import load_sync_errors
from docmcp_lab.core.storage.trust import ID_FILE, Trust, warn_once
from docmcp_lab.retrieval.hits import Hits
from docmcp_lab.retrieval.index import cleanup
from docmcp_lab.retrieval.index.building.segments import SegmentWriter
from docmcp_lab.retrieval.models.registry import ModelRegistry
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.query import Query
from docmcp_lab.retrieval.retriever import Retriever
from docmcp_lab.retrieval.search_engine import SearchEngine, Sets

if TYPE_CHECKING:
    from docmcp_lab.core.cluster import Cluster
    from docmcp_lab.retrieval.stored_pipeline import StoredPipeline

PIPELINE_KEY = "pipeline"
_UNFINISHED_KEY = "unfinished"
_MAX_SYNC_NOTES = 2


class Engine(SearchEngine):
    """An engine over derived pages is given the `cache` or `models` of the lab's engine."""

    store: Store
    cache: Cache
    _index: SegmentWriter

    def __init__(
        self,
        settings: Settings,
        *,
        cluster: Cluster = None,
        cache: Cache | None = None,
        models: ModelRegistry | None = None,
    ) -> None:
        index = SegmentWriter(Store(settings.lab))
        models = models or ModelRegistry(settings, cluster=cluster)
        cache = cache or Cache(settings.lab / "cache.sqlite")
        # A stage that asks for a key reads the lab's id, to find out whether its .env is approved.
        super().__init__(index, models, cache, (index.directory, settings.models, settings.lab / ID_FILE))
        self.settings = settings
        self.trust = Trust(settings.lab)
        self._stored_pipeline: StoredPipeline | None = None

    @property
    def pipeline(self) -> Pipeline:
        """The pipeline of a search that names none: the lab's own, or the default."""
        stored = self.load_pipeline()
        if stored.notice:
            warn_once(stored.notice)
        return stored.pipeline

    def load_pipeline(self) -> StoredPipeline:
        """The lab's pipeline, without its unsafe stages unless this user chose or approved it."""
        data, stored = self.store.get_choice(PIPELINE_KEY), self._stored_pipeline
        if not stored or data != stored.data or (stored.notice and self.trust.is_approved("pipeline", data)):
            from docmcp_lab.retrieval.stored_pipeline import load_stored_pipeline

            stored = self._stored_pipeline = load_stored_pipeline(data, self.trust)
        return stored

    def set_pipeline(self, pipeline: Pipeline | None) -> None:
        """Make `pipeline` the lab's own, or with None return to the default."""
        data = None if pipeline is None else _validate_pipeline(pipeline).to_data()
        self.trust.claim_if_new()
        self.trust.approve("pipeline", data)
        self.store.set_choice(PIPELINE_KEY, data)

    def get_unfinished_sets(self) -> list[str]:
        """The new sets whose pages can be searched by keywords, but whose vectors are not all built."""
        return self.store.get_choice(_UNFINISHED_KEY) or []

    def mark_unfinished(self, names: Iterable[str]) -> None:
        """The vectors are built in the order of `names`."""
        self.store.set_choice(_UNFINISHED_KEY, list(dict.fromkeys(names)))

    def get_fallback_reason(self, sets: Sets = None) -> str:
        """Why a search of `sets` must use keywords alone for now, or an empty string."""
        names = [name for name in self.get_unfinished_sets() if name in self.store.resolve_scope(sets)]
        advice = "If no add is running, `docmcp sync` resumes it."
        return f"The vectors of {', '.join(names)} are still being built. {advice}" if names else ""

    def get_retriever(self, pipeline: Pipeline | None = None, sets: Sets = None) -> Retriever:
        with self.store.begin_read():
            pipeline = self.pipeline if pipeline is None else _validate_pipeline(pipeline)
            if any(stage.chunker and stage.chunker.source for stage in pipeline.walk()):
                pipeline = self._pin_chunker_files(pipeline, sets)
            return super().get_retriever(pipeline, sets)

    def _pin_chunker_files(self, pipeline: Pipeline, sets: Sets) -> Pipeline:
        from docmcp_lab.retrieval.user_chunker import FunctionChunker

        chunker = pipeline.chunker
        if isinstance(chunker, FunctionChunker) and chunker.source:
            titles = partial(self.store.list_titles, self.store.resolve_scope(sets))
            chunker = chunker.pin_files(
                lambda: next((self.store.get_page(page_id) for page_id, _ in titles()), None),
                self._own_directories,
            )
        inputs = tuple(self._pin_chunker_files(item, sets) for item in pipeline.inputs)
        return replace(pipeline, chunker=chunker, inputs=inputs)

    def search(
        self,
        query: str | Query,
        *,
        pipeline: Pipeline | None = None,
        limit: int = 10,
        sets: Sets = None,
        max_tokens: int | None = None,
        fallback_reason: str = "",
        notes: Sequence[str] = (),
    ) -> Hits:
        """`pipeline` defaults to the lab's. The hits also report failed syncs and untrusted stages."""
        sync_errors = load_sync_errors(self.store.directory, self.store.resolve_scope(sets))
        notes = (*notes, *islice(sync_errors.values(), _MAX_SYNC_NOTES))
        if pipeline is None:
            _, pipeline, trust_notice = self.load_pipeline()
            notes = (*notes, trust_notice) if trust_notice else notes
            fallback_reason = fallback_reason or self.get_fallback_reason(sets)
        return super().search(
            query,
            pipeline=pipeline,
            limit=limit,
            sets=sets,
            max_tokens=max_tokens,
            fallback_reason=fallback_reason,
            notes=notes,
        )

    def delete_stale_indexes(self, *, expire_vectors: bool = False) -> None:
        """Delete the indexes and results that belong to no current set, nor to all of them together."""
        # As the writer, so that no sync is between building its indexes and committing.
        with self.store.begin_write():
            scope = {doc_set.name: doc_set.fingerprint for doc_set in self.store.list_sets()}
            with self._snapshot_lock:
                self._close_snapshots(except_scope=scope)
            cleanup.delete_stale_indexes(self._index, self.cache, scope, expire_vectors=expire_vectors)

    def delete_set_indexes(self, names: Collection[str]) -> None:
        """Make the next search of the sets `names` rebuild their indexes."""
        with self.store.begin_write(), self._snapshot_lock:
            self._close_snapshots(except_scope={})
            cleanup.delete_set_indexes(self._index, self.cache, names)

    def purge_deleted_pages(self, sets: Sets = None) -> None:
        """Rewrite the segments of `sets` that still hold the text of deleted or edited pages."""
        with self.store.begin_write(), self._snapshot_lock:
            scope = self.store.resolve_scope(sets)
            manifests = [self._index.load_manifest(*item, purge_deleted=True) for item in scope.items()]
            segments = {segment.name for manifest in manifests for segment in manifest.segments}
            for key, entry in list(self._snapshot_caches.items()):
                if any(old.set_name in scope and old.name not in segments for old in entry.snapshot.segments):
                    del self._snapshot_caches[key]
        self.delete_stale_indexes()

    def close_indexes(self) -> None:
        """Unmap the index files, whose space a deletion frees only then."""
        with self._snapshot_lock:
            self._close_snapshots(except_scope={})
        gc.collect()


def _validate_pipeline(pipeline: object) -> Pipeline:
    if not isinstance(pipeline, Pipeline):
        label = repr(pipeline) if "\n" not in repr(pipeline) else f"A {type(pipeline).__name__}"
        raise StageError(
            f"{label} is not a pipeline. Call a stage to get one, as in bm25(), or take a tuning's .pipeline."
        )
    return pipeline
