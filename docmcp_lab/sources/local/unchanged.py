"""Skips the sync of a source that is converted as a whole (DITA, BEIR) if none of its files changed."""

from pathlib import Path

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.records import DocSet
from docmcp_lab.core.storage.store import Store
from docmcp_lab.sources.conversion.cache import compute_converter_version
from docmcp_lab.sources.report import SyncReport
from docmcp_lab.sources.source import Source

_KEY_PREFIX = "source signature of "


def save_signature(store: Store, source: Source, report: SyncReport, start_time_ns: int) -> None:
    """Record, in the transaction of the sync that began at `start_time_ns`, which files it read."""
    signature = _compute_signature(store, source, report.name, start_time_ns)
    if signature or store.get_choice(_KEY_PREFIX + report.name):
        store.set_choice(_KEY_PREFIX + report.name, [signature, report.version, report.deprioritized])


def confirm_unchanged(store: Store, doc_set: DocSet, source: Source, start_time_ns: int) -> SyncReport | None:
    """Record a sync without changes and return its report, or return None if `source` must be read."""
    name = doc_set.name
    signature, version, deprioritized_count = store.get_choice(_KEY_PREFIX + name) or ("", "", 0)
    if not signature or signature != _compute_signature(store, source, name, start_time_ns):
        return None
    problems = store.get_problems(name)
    if any(problem.kind in ("failed", "incomplete") for problem in problems):
        return None
    store.put_set(
        name, about=doc_set.about, source=doc_set.source, toc=store.get_toc(name), problems=problems
    )
    return SyncReport(
        name=name,
        pages=doc_set.pages,
        unchanged=doc_set.pages,
        deprioritized=deprioritized_count,
        skipped=tuple(problem for problem in problems if problem.kind == "skipped"),
        version=version,
    )


def _compute_signature(store: Store, source: Source, name: str, start_time_ns: int) -> str:
    """Empty if a file is so recent that it could change again without a new timestamp."""
    from docmcp_lab.sources.local.beir import CORPUS_FILE
    from docmcp_lab.sources.local.directory import TIMESTAMP_RESOLUTION_NS
    from docmcp_lab.sources.local.files import SourceFiles

    if not source.is_local:
        return ""
    # These two are read even if git ignores them.
    named_files = (Path(source.locations[0], CORPUS_FILE), Path(source.ditaval))
    files = SourceFiles([*source.locations, *filter(Path.is_file, named_files)], source.matches_patterns)
    file_states = files.list_file_states()
    if any(max(state[2:]) > start_time_ns - TIMESTAMP_RESOLUTION_NS for state in file_states):
        return ""
    source_data = source.to_data(store.directory)
    return compute_digest(file_states, source_data, store.resolve_scope(name), compute_converter_version())
