"""The process that embeds large corpora on a machine with a GPU.

It imports torch while the parent converts and chunks pages, and computes while the parent reads texts and
writes the cache. When it exits, the GPU's memory is free again.
"""

import sys
from importlib import import_module

from docmcp_lab.core import telemetry
from docmcp_lab.core.parallel import ProcessPool, can_start_workers
from docmcp_lab.core.records import Page
from docmcp_lab.retrieval.models import devices
from docmcp_lab.retrieval.models.registry import ModelRegistry
from docmcp_lab.retrieval.models.spec import ModelSpec

# Fewer texts do not repay importing torch for the default model.
MIN_TEXT_COUNT = 500
_CHARACTERS_PER_TEXT = 1000

pool = ProcessPool(worker_count=1, idle_timeout_seconds=60)


def is_worker_useful(models: ModelRegistry, spec: ModelSpec) -> bool:
    """Not if this process has torch already, or needs it for queries. Does not initialize the driver."""
    return (
        spec.runtime == "compiled"
        and models.may_use_gpu()
        and models.cluster is None
        and "torch" not in sys.modules
        and can_start_workers()
    )


class WorkerPreloader:
    """Starts the worker as soon as a sync has written enough text to need it for one of `specs`."""

    def __init__(self, models: ModelRegistry, specs: list[ModelSpec]) -> None:
        self._is_pending = any(spec.kind != "reranker" and is_worker_useful(models, spec) for spec in specs)
        self._character_count = 0

    def count_page(self, page: Page) -> None:
        self._character_count += len(page.markdown)
        if self._is_pending and self._character_count >= MIN_TEXT_COUNT * _CHARACTERS_PER_TEXT:
            self._is_pending = False
            pool.executor.submit(_import_libraries)


def _import_libraries() -> None:
    """The model is not known yet, since it depends on the pages' language."""
    telemetry.disable_telemetry()
    if not devices.get_cuda_error():
        import_module("sentence_transformers")
