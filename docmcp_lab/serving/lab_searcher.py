"""Searches for the server of a live lab, whose pages and pipeline may change at any time."""

from functools import partial
from typing import TYPE_CHECKING, Any, cast

from docmcp_lab.core.errors import ModelError
from docmcp_lab.core.settings import Settings
from docmcp_lab.retrieval.query import Query
from docmcp_lab.serving.searcher import LoadTask, Mode, Searcher

if TYPE_CHECKING:
    from docmcp_lab.retrieval.engine import Engine
    from docmcp_lab.retrieval.hits import Hits
    from docmcp_lab.retrieval.pipeline import Pipeline

_MAX_ATTEMPTS = 4


class LabSearcher(Searcher):
    """Uses `pipeline`, or else the lab's."""

    frozen = False

    def __init__(self, settings: Settings, pipeline: Pipeline | None = None) -> None:
        super().__init__(settings)
        self._pipeline_override = pipeline

    @property
    def engine(self) -> Engine:
        return cast("Engine", super().engine)

    def get_pipeline(self, mode: Mode = "hybrid", set_name: str = "") -> Pipeline:
        from docmcp_lab.retrieval.modes import derive_mode_pipeline

        return derive_mode_pipeline(self._pipeline_override or self.engine.pipeline, mode)

    def search(self, query: Query, limit: int, **options: Any) -> Hits:
        search_once = partial(super().search, query, limit, **options)
        for _ in range(_MAX_ATTEMPTS - 1):
            try:
                return self._add_trust_notice(search_once())
            except OSError:
                # A sync in another process has deleted the indexes of the state that this search began in.
                self._load_tasks.clear()
        return self._add_trust_notice(search_once())

    def _add_trust_notice(self, hits: Hits) -> Hits:
        if not self._pipeline_override and (notice := self.engine.load_pipeline().notice):
            hits.fallbacks += (notice,)
        return hits

    def _create_engine(self) -> Engine:
        from docmcp_lab.retrieval.engine import Engine

        return Engine(self.settings)

    def _start_loading(self, pipeline: Pipeline, mode: Mode, set_name: str) -> LoadTask:
        if reason := self.engine.get_fallback_reason(set_name or None):
            raise ModelError(reason)
        return super()._start_loading(pipeline, mode, set_name)
