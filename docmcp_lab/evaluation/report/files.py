"""A report as JSON, which loads again."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from docmcp_lab.core.errors import InputError, StageError
from docmcp_lab.core.storage.files import write_atomically
from docmcp_lab.core.version import REPORT_FORMAT
from docmcp_lab.evaluation.arms import Arm
from docmcp_lab.evaluation.metrics import PRIMARY_METRIC
from docmcp_lab.evaluation.queries.qrels import StaleLabel
from docmcp_lab.evaluation.queries.query_set import LabelledQuery, QuerySet
from docmcp_lab.evaluation.quotes import ANSWER_BUDGETS
from docmcp_lab.evaluation.report.comparison import Comparison
from docmcp_lab.evaluation.results import Result
from docmcp_lab.retrieval.pipeline import Pipeline

_PLAIN_FIELDS = ("made", "sets", "baseline", "grades", "measure", "failures", "lab_pipeline")


def serialize_pipeline(pipeline: object) -> Mapping[str, Any] | None:
    """Return None for an external system, so that no file holds a command, and for an unsavable stage."""
    try:
        data = pipeline.to_data() if isinstance(pipeline, Pipeline) else pipeline
    except StageError:
        return None
    return data if isinstance(data, Mapping) else None


def save_report(report: Comparison, path: Path) -> None:
    if path.suffix.lower() != ".json":
        raise InputError(f"A report is saved as JSON, so {path} must end in .json.")
    # Runs name pages by index, which makes the file several times smaller.
    pages = sorted(
        {page for result in report.results.values() for ranking in result.run or () for page in ranking}
    )
    page_indexes = {page: index for index, page in enumerate(pages)}
    results = {
        name: vars(result)
        | {"run": [[page_indexes[page] for page in ranking] for ranking in result.run or ()] or None}
        | {"pipeline": serialize_pipeline(result.pipeline)}
        for name, result in report.results.items()
    }
    data = {
        "format": REPORT_FORMAT,
        **{name: getattr(report, name) for name in (*_PLAIN_FIELDS, "measures", "label_notes", "stale")},
        "queries": [query.to_data() for query in report.queries],
        "pages": pages,
        "results": results,
    }
    write_atomically(path, json.dumps(data, separators=(",", ":")) + "\n")


def load_report[T: Comparison](
    report_class: type[T], path: Path, is_loadable: Callable[[Any], bool] = bool
) -> T:
    """The report omits the serialized pipelines that fail `is_loadable`."""
    try:
        data = json.loads(path.read_bytes())
        if data["format"] == 1:
            _migrate_format_1(data)
        if data["format"] == REPORT_FORMAT:
            for result in data["results"].values():
                if not is_loadable(result["pipeline"]):
                    result["pipeline"] = None
            return report_class(
                **{name: data[name] for name in _PLAIN_FIELDS},
                measures=tuple(data["measures"]),
                label_notes=tuple(data["label_notes"]),
                stale=tuple(StaleLabel(*label) for label in data["stale"]),
                queries=QuerySet(map(LabelledQuery.from_data, data["queries"])),
                results={
                    name: _parse_result(result, data["pages"]) for name, result in data["results"].items()
                },
            )
    except OSError as error:
        raise InputError(f"Cannot open the report {path}: {error.strerror}. Check the path.") from None
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        raise InputError(
            f"{path} is not a saved report, or is damaged. Write one with `docmcp bench --save`."
        ) from None
    raise InputError(f"{path} has format {data['format']}, which needs a newer docmcp-lab.")


def _parse_result(data: dict[str, Any], pages: list[str]) -> Result:
    run = data["run"] and [[pages[index] for index in ranking] for ranking in data["run"]]
    return replace(Result(**data), run=run, arms=tuple(Arm(*arm) for arm in data["arms"]))


def _migrate_format_1(data: dict[str, Any]) -> None:
    """Format 1 stored the tokens up to each answer, and accepted any passage for a query without quotes."""
    quoted_ids = {
        query["id"] for query in data["queries"] if any(label.get("quote") for label in query["labels"])
    }
    has_quote = [query_id in quoted_ids for query_id in data["grades"]]
    results = data["results"]
    for result in results.values():
        pairs = list(zip(result.pop("answer_tokens"), has_quote, strict=True))
        result["answers"] = {
            f"answer@{budget}": [
                (tokens is not None and tokens <= budget) if quoted else None for tokens, quoted in pairs
            ]
            for budget in ANSWER_BUDGETS
            if any(has_quote)
        }
        result["extras"] = {"index MB": result.pop("index_bytes") / 1e6} | result["extras"]
    lab_pipeline = (results.get("chosen") or results.get("default") or {}).get("description", "")
    data |= {"format": 2, "measure": PRIMARY_METRIC, "failures": {}, "lab_pipeline": lab_pipeline}
