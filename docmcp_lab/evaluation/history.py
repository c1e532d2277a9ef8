"""Every comparison and tuning of a lab. Each has a file, and a small summary for listing."""

import hashlib
import json
import logging
import uuid
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from docmcp_lab.core.errors import NotFoundError
from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.storage.files import write_atomically
from docmcp_lab.core.storage.trust import warn_once
from docmcp_lab.evaluation.queries.query_set import QuerySet
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.stored_pipeline import load_stored_pipeline

if TYPE_CHECKING:
    from pandas import DataFrame

_SUMMARY_SUFFIX = ".summary.json"
_COLUMNS = (
    "run", "time", "kind", "name", "measure", "score", "best", "pipeline", "queries", "query_count",
    "query_version", "sets", "corpus_version",
)  # fmt: skip


def save_replaced_pipeline(engine: Engine) -> Path:
    """Write the lab's pipeline as it is stored, with any stages that are not trusted."""
    data = engine.load_pipeline().data
    path = _get_directory(engine) / f"replaced-{compute_digest(data)[:12]}.json"
    write_atomically(path, json.dumps(data, indent=1))
    return path


def load_history(engine: Engine) -> DataFrame:
    """Return a row for each pipeline of each run, oldest first."""
    import pandas as pd

    rows = _read_rows(engine)
    columns = dict.fromkeys((*_COLUMNS, *(column for row in rows for column in row)))
    table = pd.DataFrame(rows, columns=list(columns))
    table["time"] = pd.to_datetime(table["time"], utc=True, format="ISO8601").dt.floor("s")
    return table


def find_run(engine: Engine, run: str | int) -> tuple[str, Path]:
    """Return the kind and file of `run`: a value of the `run` column, or an index into the runs."""
    kinds = {row["run"]: row["kind"] for row in _read_rows(engine)}
    if isinstance(run, int) and -len(kinds) <= run < len(kinds):
        run = list(kinds)[run]
    if run not in kinds:
        raise NotFoundError(f"The history has no run {run!r}. Give a value of lab.history()['run'].")
    return kinds[run], _get_directory(engine) / f"{run}.json"


def create_pipeline_filter(engine: Engine, path: Path) -> Callable[[Any], bool]:
    """Return a test of whether a serialized pipeline in the run at `path` may be loaded.

    A history may come with a cloned lab, so only runs that this user recorded may hold code or a service.
    """
    is_own = path.is_file() and engine.trust.is_approved("file", _compute_file_digest(path))

    def is_loadable(data: Any) -> bool:
        if not isinstance(data, Mapping):
            return False
        if is_own or not load_stored_pipeline(dict(data), engine.trust).notice:
            return True
        warn_once(f"{path} was recorded elsewhere, so its pipelines with code or a service were left out.")
        return False

    return is_loadable


def _compute_file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _get_directory(engine: Engine) -> Path:
    return engine.settings.lab / "history"


def record_run(
    engine: Engine,
    kind: str,
    measure: str,
    queries: QuerySet,
    sets: Mapping[str, str],
    rows: list[dict[str, Any]],
    save_result: Callable[[Path], None],
) -> None:
    """`rows` has the columns that differ between the run's pipelines."""
    time = datetime.now(UTC)
    run = f"{time:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
    common = {
        "time": time.isoformat(timespec="microseconds"),
        "kind": kind,
        "measure": measure,
        "queries": str(queries.path or ""),
        "query_count": len(queries),
        "query_version": compute_digest([query.to_data() for query in queries])[:8],
        "sets": ", ".join(sets),
        "corpus_version": compute_digest(dict(sets))[:8],
    }
    path = _get_directory(engine) / f"{run}.json"
    try:
        save_result(path)
        engine.trust.approve("file", _compute_file_digest(path))
        # Written last, so that every listed run can be reopened.
        write_atomically(path.with_suffix(_SUMMARY_SUFFIX), json.dumps([common | row for row in rows]))
    except OSError as error:
        logging.getLogger(__name__).warning("This %s was not added to the lab's history: %s", kind, error)


def _read_rows(engine: Engine) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for path in _get_directory(engine).glob(f"*{_SUMMARY_SUFFIX}"):
        run = path.name.removesuffix(_SUMMARY_SUFFIX)
        try:
            rows += [row | {"run": run, "time": row["time"]} for row in json.loads(path.read_bytes())]
        except OSError, ValueError, TypeError, KeyError:
            logging.getLogger(__name__).warning("%s is damaged, so the history omits it. Delete it.", path)
    return sorted(rows, key=lambda row: row["time"])
