"""An engine that cannot see the text from which queries were mined."""

import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.records import Page
from docmcp_lab.core.storage.cache import Cache
from docmcp_lab.core.storage.store import Store
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.index.manifest import compute_snapshot_name
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.search_engine import Sets

if TYPE_CHECKING:
    from docmcp_lab.evaluation.queries.query_set import LabelledQuery
    from docmcp_lab.retrieval.stored_pipeline import StoredPipeline

MAX_COPIES = 3


def get_held_out_engine(engine: Engine, queries: Iterable[LabelledQuery], sets: Sets = None) -> Engine:
    """`engine`, or if the queries hold text out, one over a copy of the pages of `sets` without that text.

    Page ids and the chosen pipeline are the lab's. Only chunks that changed are embedded again.
    """
    held_out = sorted({pair for query in queries for pair in query.held_out})
    if not held_out or isinstance(engine, _HeldOutEngine):
        return engine
    store = engine.store
    with store.begin_read():
        scope = store.resolve_scope(sets)
        texts: dict[str, list[str]] = {}
        for name, text in held_out:
            for page_id in store.find_page_ids(name, scope):
                texts.setdefault(page_id, []).append(text)
        if not texts:
            return engine
        # Among the snapshot's indexes, a copy is deleted when a sync or a removal makes them stale.
        directory = (
            store.directory
            / "indexes"
            / compute_snapshot_name(scope)
            / "held-out"
            / compute_digest(texts)[:12]
        )
        held_out_engine = _HeldOutEngine(engine, directory, scope)
        if not held_out_engine.store.list_sets():
            _copy_pages(store, held_out_engine.store, scope, texts)
    os.utime(directory)
    for old_copy in sorted(directory.parent.iterdir(), key=lambda copy: -copy.stat().st_mtime)[MAX_COPIES:]:
        shutil.rmtree(old_copy, ignore_errors=True)
    return held_out_engine


def remove_held_out_text(page: Page, texts: Iterable[str]) -> Page:
    """`page` with each of `texts` gone from every field that is searched."""
    longest_first = sorted(texts, key=len, reverse=True)

    def remove_texts(value: str) -> str:
        for text in longest_first:
            value = value.replace(text, "")
        return value

    return replace(
        page,
        title=remove_texts(page.title),
        markdown=remove_texts(page.markdown),
        description=remove_texts(page.description),
        keywords=tuple(map(remove_texts, page.keywords)),
    )


def _copy_pages(
    source: Store, target: Store, scope: Mapping[str, str], texts: Mapping[str, list[str]]
) -> None:
    with target.begin_write():
        for page in source.iter_pages(scope):
            target.put_page(page.set, remove_held_out_text(page, texts.get(page.id, ())))
        for doc_set in source.list_sets():
            if doc_set.name in scope:
                target.put_set(
                    doc_set.name, about=doc_set.about, source={}, problems=source.get_problems(doc_set.name)
                )


class _HeldOutEngine(Engine):
    def __init__(self, lab: Engine, directory: Path, scope: Mapping[str, str]) -> None:
        super().__init__(
            replace(lab.settings, lab=directory), cache=_SharedCache(lab.cache, scope), models=lab.models
        )
        self._lab = lab

    def load_pipeline(self) -> StoredPipeline:
        return self._lab.load_pipeline()

    def set_pipeline(self, pipeline: Pipeline | None) -> None:
        self._lab.set_pipeline(pipeline)


class _SharedCache(Cache):
    """The lab's cache. What a copy's snapshot would own goes to the lab's, which the lab knows to drop."""

    def __init__(self, cache: Cache, scope: Mapping[str, str]) -> None:
        self._database = cache._database
        self._scope = scope

    def put(self, entries: Mapping[str, bytes], owner: str = "") -> None:
        super().put(
            entries, owner if not owner or owner in self._scope else compute_snapshot_name(self._scope)
        )
