"""Searches for a server: it loads in the background, and falls back to keywords when a model is unavailable.

Nothing here imports NumPy or the engine until it is needed, so that the handshake does not wait for them.
"""

import json
import logging
import threading
import time
from concurrent.futures import Future
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal, NamedTuple

from docmcp_lab.core.errors import DAMAGED_EXPORT, DocmcpError, ModelError
from docmcp_lab.core.process import release_free_memory
from docmcp_lab.core.settings import Settings
from docmcp_lab.core.storage.store_reader import StoreReader
from docmcp_lab.retrieval.query import Query

if TYPE_CHECKING:
    from docmcp_lab.retrieval.hits import Hits
    from docmcp_lab.retrieval.pipeline import Pipeline
    from docmcp_lab.retrieval.search_engine import SearchEngine

Mode = Literal["hybrid", "keyword", "semantic"]
PIPELINE_FILE = "pipeline.json"
# An export's pinned pipelines for the other modes and for single sets, by "SET/MODE".
VARIANTS_FILE = "indexes/variants.json"

_RETRY_SECONDS = 30


class LoadTask(NamedTuple):
    pipeline_and_scope: object
    start_time: float
    future: Future[None]


class Searcher:
    """Serves the export in `settings.lab`. `LabSearcher` serves a lab."""

    frozen = True

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = StoreReader(settings.lab, frozen=self.frozen)
        self._service_url = settings.variables.get("RAG_SERVICE_URL")
        self._engine: SearchEngine | None = None
        self._load_tasks: dict[tuple[Mode, tuple[str, ...]], LoadTask] = {}
        self._lock = threading.Lock()

    @property
    def engine(self) -> SearchEngine:
        with self._lock:
            self._engine = self._engine or self._create_engine()
            return self._engine

    def get_pipeline(self, mode: Mode = "hybrid", set_name: str = "") -> Pipeline:
        pipeline = self._exported_pipelines.get(f"{set_name}/{mode}") or self._exported_pipelines.get(
            f"/{mode}"
        )
        if pipeline is None:
            raise ModelError(f"This server was exported without {mode} search.")
        return pipeline

    def warm_up(self) -> None:
        """Start loading what a default search needs. Any failure shows again in that search."""
        try:
            if not self._service_url:
                self._start_loading(self.get_pipeline(), "hybrid", "")
        except DocmcpError as error:
            logging.getLogger(__name__).warning("%s", error)

    def search(
        self,
        query: Query,
        limit: int,
        *,
        mode: Mode = "hybrid",
        set_name: str = "",
        max_tokens: int | None = None,
        delegate: bool = True,
    ) -> Hits:
        """With `delegate`, a hybrid search goes to the search service if one is configured."""
        search = partial(self.engine.search, query, limit=limit, sets=set_name or None, max_tokens=max_tokens)
        try:
            if mode == "hybrid" and delegate and self._service_url:
                from docmcp_lab.retrieval.stages.retrievers.remote import remote

                if hits := search(pipeline=remote(url=self._service_url).top(limit)):
                    return hits
                raise ModelError("The search service found nothing.")
            pipeline = self.get_pipeline(mode, set_name)
            if mode != "keyword":
                self._wait_until_loaded(self._start_loading(pipeline, mode, set_name))
            return search(pipeline=pipeline)
        except ModelError as error:
            return search(pipeline=self.get_pipeline("keyword", set_name), fallback_reason=str(error))

    def _create_engine(self) -> SearchEngine:
        from docmcp_lab.retrieval.search_engine import open_export_engine

        return open_export_engine(self.settings)

    @cached_property
    def _exported_pipelines(self) -> dict[str, Pipeline]:
        from docmcp_lab.retrieval.pipeline import Pipeline

        variants = json.loads((self.settings.lab / VARIANTS_FILE).read_bytes())
        variants["/hybrid"] = json.loads((self.settings.lab / PIPELINE_FILE).read_bytes())
        return {key: Pipeline.from_data(data) for key, data in variants.items()}

    def _start_loading(self, pipeline: Pipeline, mode: Mode, set_name: str) -> LoadTask:
        scope = self.store.resolve_scope(set_name or None)
        with self._lock:
            now, task = time.monotonic(), self._load_tasks.get(key := (mode, tuple(scope)))
            has_failed = task and task.future.done() and task.future.exception()
            should_retry = task and has_failed and now > task.start_time + _RETRY_SECONDS
            if not task or task.pipeline_and_scope != (pipeline, scope) or should_retry:
                task = self._load_tasks[key] = LoadTask((pipeline, scope), now, Future())
                threading.Thread(
                    target=self._load, args=[pipeline, set_name, task.future], daemon=True
                ).start()
        return task

    def _load(self, pipeline: Pipeline, set_name: str, future: Future[None]) -> None:
        try:
            self.engine.get_retriever(pipeline, set_name or None).prepare()
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)
        release_free_memory()

    def _wait_until_loaded(self, task: LoadTask) -> None:
        try:
            task.future.result(max(0, task.start_time + self.settings.model_wait - time.monotonic()))
        except TimeoutError:
            raise ModelError("The model or its index is still loading. Search again shortly.") from None
        except ImportError as error:
            raise ModelError(describe_import_error(error)) from None


def describe_import_error(error: ImportError) -> str:
    """An export omits the modules that build indexes, so it imports one only if an index is damaged."""
    if (error.name or "").startswith("docmcp_lab."):
        return DAMAGED_EXPORT
    return f"{error}. Install the server's requirements."
