"""Brings a set in the store up to date with its source."""

import gc
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from docmcp_lab.core.errors import InputError, SourceError
from docmcp_lab.core.process import raise_gc_threshold
from docmcp_lab.core.storage.store import Store
from docmcp_lab.core.storage.sync_errors import delete_sync_error, save_sync_error
from docmcp_lab.core.storage.trust import Trust
from docmcp_lab.sources.credentials import remove_credentials
from docmcp_lab.sources.local.unchanged import confirm_unchanged, save_signature
from docmcp_lab.sources.readers import read_source
from docmcp_lab.sources.report import SyncReport
from docmcp_lab.sources.source import Source, SourceContent, make_source
from docmcp_lab.sources.update import PageCallback, SetUpdate, find_set

_NAME = re.compile(r"\w(?:[\w.-]{0,98}[\w-])?")
# These name no file, host or variable, so even an unapproved source passes them on.
_HARMLESS_OPTIONS = ("include", "exclude", "deprioritize", "skip_titles", "language", "max_pages")
# These describe the pages. The other options describe one origin, and may name a secret for it.
_ORIGIN_INDEPENDENT_OPTIONS = (*_HARMLESS_OPTIONS, "ditaval")


def sync_set(
    store: Store,
    name: str,
    source: Source,
    *,
    force: bool = False,
    on_write: PageCallback = lambda page: None,
) -> list[SyncReport]:
    """Write what changed. Several sets at one location are stored as `name-suffix`, one report each."""
    _check_name(store, name)
    try:
        with store.begin_write(), _collect_garbage_rarely():
            reports = _update_sets(store, name, source, on_write, force=force)
    except SourceError as error:
        error.args = (remove_credentials(str(error), source.query_credentials),)
        record_sync_error(store, name, source, error)
        raise
    for report in reports:
        delete_sync_error(store.directory, report.name)
    return reports


@contextmanager
def _collect_garbage_rarely() -> Iterator[None]:
    """At the default threshold, scanning the objects of unchanged files takes a tenth of a sync."""
    thresholds = gc.get_threshold()
    raise_gc_threshold()
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _update_sets(
    store: Store, name: str, source: Source, on_write: PageCallback, *, force: bool
) -> list[SyncReport]:
    start_time_ns, doc_set = time.time_ns(), find_set(store, name)
    if doc_set and not force and (report := confirm_unchanged(store, doc_set, source, start_time_ns)):
        return [report]
    stored_digests = store.get_digests(name)
    contents = read_source(source, _get_cache_directory(store, name), stored_digests)
    reports = []
    for set_name, content in _assign_set_names(store, name, source, contents).items():
        part_source = replace(source, part=content.suffix)
        old_digests = stored_digests if set_name == name else store.get_digests(set_name)
        update = SetUpdate(store, set_name, part_source, content, old_digests, on_write, force=force)
        reports.append(update.apply())
        if content.is_converted_whole:
            save_signature(store, part_source, reports[-1], start_time_ns)
    return reports


def record_sync_error(store: Store, name: str, source: Source, error: Exception) -> None:
    """Record `error` for `status`, `audit` and replies, unless `source` is not the set's stored source."""
    doc_set = find_set(store, name)
    if doc_set and doc_set.source and Source.from_data(doc_set.source, store.directory) == source:
        save_sync_error(store.directory, name, str(error))


def make_updated_source(
    store: Store, name: str, locations: str | Path | Sequence[str | Path], *, force: bool, **options: Any
) -> Source:
    """Like `make_source`, but options that are None keep the values stored for the set `name`.

    A forced replacement of the set's source inherits nothing.
    """
    source = make_source(locations, **options)
    for doc_set in store.list_sets():
        if doc_set.source and doc_set.name in (name, _format_part_name(name, doc_set.source.get("part", ""))):
            old_source = Source.from_data(doc_set.source, store.directory)
            is_moved = source.is_local and old_source.is_local and not force
            if source.has_same_origin(old_source) or is_moved:
                # Adding a package again selects the environment that is active now.
                option_names = tuple(option for option in Source.list_options() if option != "environment")
            else:
                option_names = () if force else _ORIGIN_INDEPENDENT_OPTIONS
            if not Trust(store.directory).is_approved("source", doc_set.source):
                option_names = tuple(option for option in option_names if option in _HARMLESS_OPTIONS)
            inherited_names = [option for option in option_names if options.get(option) is None]
            return replace(source, **{option: getattr(old_source, option) for option in inherited_names})
    return source


def delete_set_data(store: Store, name: str) -> None:
    """Remove the set `name` and its reader's cache."""
    store.resolve_scope(name)
    with store.begin_write():
        store.delete_set(name)
    delete_sync_error(store.directory, name)
    shutil.rmtree(_get_cache_directory(store, name), ignore_errors=True)


def _assign_set_names(
    store: Store, name: str, source: Source, contents: list[SourceContent]
) -> dict[str, SourceContent]:
    if source.part:
        contents = [content for content in contents if content.suffix == source.part]
        if not contents:
            raise SourceError(
                f"{source.locations[0]} no longer holds the set {source.part!r}. "
                f"Restore it, or run `docmcp remove {name}`."
            )
    if len(contents) == 1:
        return {name: contents[0]}
    contents_by_name = {_format_part_name(name, content.suffix): content for content in contents}
    if len(set(map(str.casefold, contents_by_name))) < len(contents):
        raise SourceError(f"Two sets in {source.locations[0]} would get one name. Add them separately.")
    for part_name, content in contents_by_name.items():
        _check_name(store, part_name)
        if (doc_set := find_set(store, part_name)) and doc_set.source.get("part") != content.suffix:
            raise InputError(
                f"The set {part_name!r} already holds other documentation. Choose a name other than {name!r}."
            )
    return contents_by_name


def _format_part_name(name: str, part: str) -> str:
    return f"{name}-" + re.sub(r"[^\w.-]+", "-", part).strip("-.")


def _get_cache_directory(store: Store, name: str) -> Path:
    # It is deleted with its set, so its name must not collide with a directory of the user's.
    return store.directory / "reader-caches" / name


def _check_name(store: Store, name: str) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a set. Use up to 100 letters, digits, '-', '_' and '.', as in 'ray-2.9'."
        )
    for other in store.list_sets():
        if other.name != name and other.name.casefold() == name.casefold():
            raise InputError(
                f"{name!r} differs from the set {other.name!r} only in letter case. Choose another name."
            )
