"""Changes a lab's sets so that every search, in any process, is wholly before or wholly after."""

import html
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress

from docmcp_lab.core.cluster import Cluster
from docmcp_lab.core.errors import DiskFullError, DocmcpError, SourceError
from docmcp_lab.core.settings import Settings
from docmcp_lab.core.storage.trust import warn_once
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.index.cleanup import free_disk_space
from docmcp_lab.retrieval.models.gpu_worker import WorkerPreloader
from docmcp_lab.retrieval.modes import derive_mode_pipeline
from docmcp_lab.retrieval.search_engine import Sets
from docmcp_lab.sources.report import SyncReport
from docmcp_lab.sources.source import Source
from docmcp_lab.sources.sync import delete_set_data, record_sync_error, sync_set

type _SourceLoader = Callable[[], Mapping[str, Source]]
type _Errors = dict[str, SourceError] | None


class SyncReports(list[SyncReport]):
    """A report for each set that was read."""

    def __init__(self, reports: Iterable[SyncReport] = ()) -> None:
        super().__init__(reports)
        self.notes: list[str] = []

    def merge(self, other: SyncReports) -> None:
        self.extend(other)
        self.notes += other.notes

    def __repr__(self) -> str:
        return "\n".join([*map(repr, self), *self.notes])

    def _repr_html_(self) -> str:
        notes = (f"<p>{html.escape(note)}</p>" for note in self.notes)
        return "".join([*(report._repr_html_() for report in self), *notes])


def load_stored_sources(engine: Engine, sets: Sets = None) -> dict[str, Source]:
    """An unapproved source is an error if `sets` names it or no other remains, and otherwise a warning."""
    with engine.store.begin_read():
        scope = engine.store.resolve_scope(sets)
        doc_sets = [doc_set for doc_set in engine.store.list_sets() if doc_set.name in scope]
    sources = {doc_set.name: Source.from_data(doc_set.source, engine.store.directory) for doc_set in doc_sets}
    unapproved = [
        doc_set.name for doc_set in doc_sets if not engine.trust.is_approved("source", doc_set.source)
    ]
    if unapproved:
        notice = engine.trust.format_notice(f"did not sync {', '.join(unapproved)}")
        if sets or len(unapproved) == len(sources):
            raise SourceError(notice)
        warn_once(notice)
    return {name: source for name, source in sources.items() if name not in unapproved}


def sync_stored_sources(
    engine: Engine, sets: Sets = None, *, force: bool = False, cluster: Cluster = None
) -> SyncReports:
    """The sources are read under the writer lock, since the writer before may have changed them."""
    engine.store.resolve_scope(sets)
    return _publish(engine, lambda: load_stored_sources(engine, sets), force=force, cluster=cluster)


def publish_sources(
    engine: Engine,
    sources: Mapping[str, Source],
    *,
    force: bool = False,
    cluster: Cluster = None,
    errors: _Errors = None,
    finish: bool = True,
) -> SyncReports:
    """With `errors`, a source that cannot be read is recorded there and does not stop the others.

    Without `finish`, new sets stay unfinished until `finish_sets` or a sync builds their vectors.
    """
    engine.trust.claim_if_new()
    return _publish(engine, lambda: sources, force=force, cluster=cluster, errors=errors, finish=finish)


def create_writer(engine: Engine, cluster: Cluster) -> Engine:
    return engine if cluster is None else Engine(engine.settings, cluster=cluster)


def _publish(
    engine: Engine,
    load_sources: _SourceLoader,
    *,
    force: bool,
    cluster: Cluster,
    errors: _Errors = None,
    finish: bool = True,
) -> SyncReports:
    """Sync each set and build its indexes, then commit. Any failure leaves the lab as it was."""
    try:
        writer = create_writer(engine, cluster)
        reports = _sync_and_commit(writer, load_sources, errors, force=force, finish=finish)
    except Exception as error:
        if not isinstance(error, SourceError):  # `sync_set` records the errors of a source.
            with suppress(DocmcpError):
                for name, source in load_sources().items():
                    record_sync_error(engine.store, name, source, error)
        # The indexes of a state that was never committed may be what filled the disk.
        with suppress(DocmcpError, OSError):
            engine.delete_stale_indexes()
        raise
    engine.delete_stale_indexes(expire_vectors=True)
    return reports


def _sync_and_commit(
    engine: Engine, load_sources: _SourceLoader, errors: _Errors, *, force: bool, finish: bool
) -> SyncReports:
    """A new set has no earlier state to serve, so it is committed once its keyword indexes exist."""
    store = engine.store
    with store.begin_write():
        fingerprints = {docs.name: docs.fingerprint for docs in store.list_sets()}
        reports = SyncReports()
        specs = [stage.traits.model for stage in engine.pipeline.walk() if stage.traits.model]
        preloader = WorkerPreloader(engine.models, specs)
        for name, source in load_sources().items():
            try:
                reports += sync_set(store, name, source, force=force, on_write=preloader.count_page)
            except SourceError as error:
                if errors is None:
                    raise
                errors[name] = error
        if errors and not reports:
            return reports
        synced_names = {report.name for report in reports}
        if force:
            engine.delete_set_indexes(synced_names)
        # Pinning comes first, so that an unavailable model fails before the commit.
        is_new = synced_names.isdisjoint(fingerprints) and bool(engine.get_retriever().pipeline.models)
        if is_new:
            engine.mark_unfinished([*engine.get_unfinished_sets(), *sorted(synced_names)])
        changed_names = {
            name
            for name, fingerprint in store.resolve_scope().items()
            if fingerprints.get(name) != fingerprint or (force and name in synced_names)
        }
        _build_indexes(engine, changed_names)
    if finish and is_new:
        _finish_or_roll_back(engine, synced_names)
    elif finish:
        finish_sets(engine, synced_names)
    return reports


def finish_sets(engine: Engine, names: Container[str]) -> None:
    """Build the vectors of the unfinished sets among `names`. Each set is committed when it is complete."""
    for name in filter(names.__contains__, engine.get_unfinished_sets()):
        with engine.store.begin_write():
            # Another writer may have finished or removed the set meanwhile.
            if name in engine.get_unfinished_sets():
                _unmark_unfinished(engine, {name})
                _build_indexes(engine, {name})


def _build_indexes(engine: Engine, names: set[str]) -> None:
    """For each of `names` and for the whole lab. A scope with an unfinished set gets no vectors."""
    non_empty_names = {doc_set.name for doc_set in engine.store.list_sets() if doc_set.pages}
    for scope in (*sorted(names & non_empty_names), None) if names and non_empty_names else ():
        mode = "keyword" if engine.get_fallback_reason(scope) else "hybrid"
        engine.get_retriever(derive_mode_pipeline(engine.pipeline, mode), scope).prepare()


def _unmark_unfinished(engine: Engine, names: set[str]) -> None:
    engine.mark_unfinished([name for name in engine.get_unfinished_sets() if name not in names])


def _finish_or_roll_back(engine: Engine, names: set[str]) -> None:
    try:
        with engine.store.begin_write():
            finish_sets(engine, names)
    except BaseException:
        with engine.store.begin_write():
            for name in names.intersection(engine.get_unfinished_sets()):
                engine.store.delete_set(name)
            _unmark_unfinished(engine, names)
        raise


def remove_set(settings: Settings, name: str, engine: Engine | None = None) -> None:
    """Opening and changing the store both need space, so on a full disk the set's indexes go first."""
    try:
        engine = _delete_from_store(engine or Engine(settings), name)
    except DiskFullError:
        if engine:
            engine.close_indexes()
        free_disk_space(settings.lab, name)
        engine = _delete_from_store(engine or Engine(settings), name)
    with suppress(DiskFullError):
        engine.delete_stale_indexes()
        engine.cache.delete_by_owner([name])
        engine.store.vacuum()


def _delete_from_store(engine: Engine, name: str) -> Engine:
    engine.store.resolve_scope([name])
    with engine.store.begin_write():
        delete_set_data(engine.store, name)
        _unmark_unfinished(engine, {name})
    return engine
