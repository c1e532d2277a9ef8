"""Trials on a Dask cluster. Each worker unpacks its own copy of the lab, so no shared disk is needed."""

import io
import threading
import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from docmcp_lab.core.settings import Settings
from docmcp_lab.core.storage.store_reader import STORE_FILE
from docmcp_lab.evaluation.tuning.scoring import Scorer
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.pipeline import Pipeline

# A worker process keeps only the latest copy. Its threads share query state, so they run under a lock.
_worker_lock = threading.Lock()
_worker_scorers: dict[str, tuple[Scorer, TemporaryDirectory[str]]] = {}


class RemoteScorer:
    """Carries the pages and the indexes that `baseline` uses. Called on a worker, it scores one trial."""

    def __init__(self, scorer: Scorer, baseline: Pipeline) -> None:
        self._name = uuid.uuid4().hex
        self._dataset = scorer.dataset
        store, buffer = scorer.engine.store, io.BytesIO()
        stages = scorer.get_retriever(baseline).prepare().walk()
        directories = {directory for stage in stages for directory in stage.corpus.index_directories}
        with TemporaryDirectory() as temporary_path, zipfile.ZipFile(buffer, "w") as archive:
            store.copy_to(Path(temporary_path), scorer.dataset.sets)
            archive.write(Path(temporary_path, STORE_FILE), STORE_FILE)
            for path in (path for directory in directories for path in directory.iterdir()):
                archive.write(path, path.relative_to(store.directory))
        self._archive = buffer.getvalue()

    def __call__(self, job: tuple[int, Mapping[str, Any], bool]) -> tuple[int, bytes]:
        index, pipeline, fitted = job
        with _worker_lock:
            return index, self._load_scorer().score_trial(Pipeline.from_data(pipeline), fitted).serialize()

    def _load_scorer(self) -> Scorer:
        from distributed import get_worker

        if self._name not in _worker_scorers:
            _worker_scorers.clear()
            # Dask deletes a worker's local directory even if the worker is killed.
            directory = TemporaryDirectory(dir=get_worker().local_directory, ignore_cleanup_errors=True)
            zipfile.ZipFile(io.BytesIO(self._archive)).extractall(directory.name)
            _worker_scorers[self._name] = (
                Scorer(Engine(Settings.load(directory.name)), self._dataset),
                directory,
            )
        return _worker_scorers[self._name][0]
