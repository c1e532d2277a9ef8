"""What a tuning stores in the lab: its entry in the history, and the lab's new pipeline."""

import json
import shlex
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from docmcp_lab.core.errors import InputError, StageError
from docmcp_lab.core.storage.files import write_atomically
from docmcp_lab.evaluation.history import load_history, record_run, save_replaced_pipeline
from docmcp_lab.evaluation.queries.query_set import LabelledQuery, QuerySet
from docmcp_lab.evaluation.report.files import serialize_pipeline
from docmcp_lab.evaluation.tuning.result import Tuning
from docmcp_lab.evaluation.tuning.verdict import Gain, Verdict
from docmcp_lab.retrieval.defaults import default_pipeline
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.pipeline import Pipeline


def record_tuning(engine: Engine, tuning: Tuning, sets: Mapping[str, str]) -> None:
    scores = {"baseline": tuning.default_score, "tuned": tuning.score}
    best = "baseline" if tuning.pipeline == tuning.baseline else "tuned"
    rows = [
        {
            "name": name,
            "score": score,
            "best": name == best,
            "pipeline": repr(tuning.pipelines[name]),
            tuning.measure: score,
        }
        for name, score in scores.items()
    ]
    record_run(engine, "tuning", tuning.measure, tuning.queries, sets, rows, partial(_save_tuning, tuning))


def _save_tuning(tuning: Tuning, path: Path) -> None:
    trials = tuning.trials.assign(pipeline=list(map(_serialize_pipeline, tuning.trials["pipeline"])))
    data = {
        "measure": tuning.measure,
        "notes": tuning.notes,
        "verdict": asdict(tuning.significance),
        "pipelines": {name: _serialize_pipeline(pipeline) for name, pipeline in tuning.pipelines.items()},
        "queries": [query.to_data() for query in tuning.queries],
        "per_query": tuning.per_query.to_dict("tight"),
        "trials": trials.to_dict("tight"),
    }
    write_atomically(path, json.dumps(data))


def _serialize_pipeline(pipeline: Pipeline) -> Any:
    """The description stands in for a pipeline that cannot be serialized or may not be loaded."""
    return {"description": repr(pipeline), "data": serialize_pipeline(pipeline)}


def load_tuning(path: Path, is_loadable: Callable[[Any], bool]) -> Tuning:
    def load_pipeline(data: Mapping[str, Any]) -> Any:
        return Pipeline.from_data(data["data"]) if is_loadable(data["data"]) else data["description"]

    try:
        data = json.loads(path.read_bytes())
        trials = pd.DataFrame.from_dict(data["trials"], "tight")
        gains = {name: Gain(**data["verdict"][name]) for name in ("held_out", "best_trial")}
        return Tuning(
            pipeline=load_pipeline(data["pipelines"]["tuned"]),
            baseline=load_pipeline(data["pipelines"]["baseline"]),
            measure=data["measure"],
            queries=QuerySet(map(LabelledQuery.from_data, data["queries"])),
            per_query=pd.DataFrame.from_dict(data["per_query"], "tight"),
            trials=trials.assign(pipeline=list(map(load_pipeline, trials["pipeline"]))),
            notes=tuple(data["notes"]),
            significance=Verdict(**data["verdict"] | gains),
        )
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"Cannot reopen the tuning {path}: {error}. Tune again.") from None


def remember_pipeline(engine: Engine, winner: Pipeline) -> str:
    if winner == (previous := engine.pipeline):
        return "The lab keeps this pipeline for search, serve and export."
    note = "The lab now uses this pipeline for search, serve and export."
    try:
        winner.to_data()
    except StageError as error:
        return f"The lab's pipeline is unchanged; pass .pipeline to search to use this one. {error}"
    if engine.load_pipeline().data:
        command = shlex.join(["docmcp", "pipeline", str(save_replaced_pipeline(engine))])
        note += f" It replaces {previous}, which `{command}` restores."
    # None follows the default through later releases.
    engine.set_pipeline(None if winner == default_pipeline() else winner)
    return note


def describe_earlier_tuning(engine: Engine, baseline: Pipeline) -> list[str]:
    history = load_history(engine)
    winners = history[(history["kind"] == "tuning") & (history["name"] == "tuned") & history["best"]]
    if repr(baseline) not in set(winners["pipeline"]) or baseline == default_pipeline():
        return []
    return [
        "The baseline came from an earlier tuning. If that used these queries, both scores are optimistic."
    ]
