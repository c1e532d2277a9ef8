"""An export's options. They are recorded, so that exporting again changes only what the caller passes.

An export directory may come from someone else's repository, so code and local paths are never taken from
it. They are recorded in the user's state directory, under a digest that the export's manifest holds.
"""

import ast
import json
import re
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from docmcp_lab.core.errors import ExportError
from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.storage.files import write_atomically
from docmcp_lab.core.storage.store_reader import STORE_FILE
from docmcp_lab.core.storage.trust import get_user_directory
from docmcp_lab.deploy.export_directory import read_manifest
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.stored_pipeline import load_restricted_pipeline
from docmcp_lab.serving.searcher import PIPELINE_FILE, VARIANTS_FILE
from docmcp_lab.serving.server import BASIC_TOOLS, validate_tools

_PORTABLE_OPTIONS = ("sets", "tools", "name", "semantic", "containers")


@dataclass(frozen=True)
class ExportOptions:
    """`pipeline=None` is the lab's pipeline, and `sets=()` all its sets. `files` are absolute paths."""

    pipeline: Pipeline | None = None
    sets: tuple[str, ...] = ()
    tools: tuple[str, ...] = BASIC_TOOLS
    name: str = ""
    semantic: bool = True
    containers: bool = False
    files: tuple[str, ...] = ()


def normalize_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the arguments that are None, and convert the others to the types of `ExportOptions`."""
    values = {name: value for name, value in arguments.items() if value is not None and value != ""}
    for name in values.keys() & {"sets", "tools", "files"}:
        values[name] = (values[name],) if isinstance(values[name], str | Path) else tuple(values[name])
    if "tools" in values:
        values["tools"] = validate_tools(["search_docs", *values["tools"]])
    if "files" in values:
        values["files"] = tuple(str(Path(path).expanduser().resolve()) for path in values["files"])
    if isinstance(values.get("pipeline"), str | Path) and str(values["pipeline"]).endswith(".json"):
        values["pipeline"] = Pipeline.from_data(json.loads(Path(values["pipeline"]).read_bytes()))
    return values


def record_options(options: ExportOptions) -> dict[str, Any]:
    """Save the local options, and return the manifest's entry."""
    entry = {name: getattr(options, name) for name in _PORTABLE_OPTIONS}
    entry["uses_lab_pipeline"] = options.pipeline is None
    if options.pipeline or options.files:
        record = {"pipeline": options.pipeline and options.pipeline.to_data(), "files": options.files}
        entry["local_record"] = compute_digest(record)
        write_atomically(_get_record_path(entry["local_record"]), json.dumps(record))
    return entry


def merge_options(directory: Path, arguments: Mapping[str, Any]) -> ExportOptions:
    """Return the options of the export in `directory`, if there is one, overridden by `arguments`."""
    if not (manifest := read_manifest(directory)):
        return ExportOptions(**arguments)
    try:
        entry = manifest.get("options") or _infer_options(directory, manifest["files"])
        recorded = {name: entry[name] for name in _PORTABLE_OPTIONS}
        record_path = _get_record_path(entry.get("local_record", ""))
        record = json.loads(record_path.read_bytes()) if record_path.is_file() else {}
        recorded["files"] = record.get("files", ())
        if "pipeline" not in arguments and not entry["uses_lab_pipeline"]:
            pipeline_data = record.get("pipeline")
            recorded["pipeline"] = (
                Pipeline.from_data(pipeline_data) if pipeline_data else _read_pipeline(directory)
            )
    except (OSError, ValueError, KeyError, TypeError, SyntaxError, sqlite3.Error) as error:
        raise ExportError(
            f"Cannot read the options of the export in {directory}: {error!r}. "
            "Pass all of them again, with reset=True (--reset)."
        ) from None
    recorded = {name: tuple(value) if isinstance(value, list) else value for name, value in recorded.items()}
    return replace(ExportOptions(**recorded), **arguments)


def _get_record_path(digest: str) -> Path:
    return get_user_directory() / "exports" / f"{Path(digest).name}.json"


def _infer_options(directory: Path, file_names: Mapping[str, str]) -> dict[str, Any]:
    """Version 0.1.0 recorded no options, so they are read from the files that it wrote."""
    constants = dict(re.findall(r"(?m)^(NAME|TOOLS) = (.*)$", (directory / "server.py").read_text("utf-8")))
    with closing(sqlite3.connect(f"{(directory / STORE_FILE).as_uri()}?immutable=1", uri=True)) as connection:
        sets = [name for (name,) in connection.execute("SELECT name FROM sets")]
    return {
        "sets": sets,
        "tools": ast.literal_eval(constants["TOOLS"]),
        "name": ast.literal_eval(constants["NAME"]),
        "semantic": "/semantic" in json.loads((directory / VARIANTS_FILE).read_bytes()),
        "containers": "Dockerfile" in file_names,
        "uses_lab_pipeline": False,
    }


def _read_pipeline(directory: Path) -> Pipeline:
    """Load the exported pipeline, unless that would run its code or use a service or model that it names."""
    path = directory / PIPELINE_FILE
    pipeline, omitted_stages = load_restricted_pipeline(json.loads(path.read_bytes()))
    if omitted_stages:
        raise ExportError(
            f"The pipeline of {directory} contains code, a service or a custom model, and there is no "
            "record that you exported it. If you trust it, pass its file once: "
            f"pipeline={str(path)!r} (--pipeline)."
        )
    return pipeline
