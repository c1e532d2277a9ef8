"""Writes a lab's pages and a pipeline as a stand-alone MCP server, and checks its rankings."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import Any

from docmcp_lab.core.display import WRAPPED_PRE_STYLE, disable_mathjax, render_html_table
from docmcp_lab.core.errors import ExportError
from docmcp_lab.core.storage.errors import translate_disk_full_errors
from docmcp_lab.core.storage.files import get_directory_size
from docmcp_lab.core.variables import Variables, get_active_variables, get_variable
from docmcp_lab.deploy.containers import write_container_files
from docmcp_lab.deploy.data_files import assign_destinations, copy_data_files, validate_dependencies
from docmcp_lab.deploy.export_check import (
    CheckResult,
    Labels,
    check_export,
)
from docmcp_lab.deploy.export_directory import replace_export_directory
from docmcp_lab.deploy.installation import (
    build_export_command,
    format_claude_add_command,
    generate_server_name,
    validate_server_name,
)
from docmcp_lab.deploy.mcp_client import call_tools, get_result_text
from docmcp_lab.deploy.options import ExportOptions, merge_options, normalize_arguments, record_options
from docmcp_lab.deploy.requirements import format_requirements, get_required_packages
from docmcp_lab.deploy.runtime import SERVER_TEMPLATE, write_runtime
from docmcp_lab.deploy.variants import prepare_variants, run_expected_searches, write_variants
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.pipeline import Pipeline


@dataclass(frozen=True, repr=False)
class Export:
    """An exported server. `keys` are its environment variables; `kept` are the preserved user files."""

    folder: Path
    name: str
    claude_add: str
    pipeline: str
    sets: tuple[str, ...]
    pages: int
    disk_bytes: int
    tools: tuple[str, ...]
    check: CheckResult
    keys: tuple[str, ...]
    kept: tuple[str, ...]
    # The options that were taken from the earlier export.
    reused: tuple[str, ...]

    def __post_init__(self) -> None:
        # `ask` needs the keys of the exported lab. This is no field, so that it stays out of JSON output.
        vars(self)["_variables"] = get_active_variables()

    def __fspath__(self) -> str:
        return str(self.folder)

    def ask(self, query: str, **arguments: Any) -> str:
        """Start the server and call `search_docs` through MCP. Returns the text that an agent would get."""
        call = ("search_docs", {"query": query, **arguments})
        env = _read_variables(self.keys, vars(self)["_variables"])
        return get_result_text(call_tools(build_export_command(self.folder), [call], env)[0])

    def _get_summary_rows(self) -> list[tuple[str, str]]:
        rows = {
            "Exported": f"{self.pages:,} pages to {self.folder} ({self.disk_bytes / 1e6:.0f} MB)",
            "Pipeline": self.pipeline,
            "Sets": ", ".join(self.sets),
            "Tools": ", ".join(self.tools),
            "Checked": str(self.check),
            "Needs": self.keys and f"{', '.join(self.keys)} in its environment or its .env file",
            "Reused options": self.reused
            and f"{', '.join(self.reused)} (discard with reset=True or --reset)",
            "Kept your files": ", ".join(self.kept),
        }
        return [(name, value) for name, value in rows.items() if value]

    def __repr__(self) -> str:
        lines = (f"{name}: {value}" for name, value in self._get_summary_rows())
        return "\n".join((*lines, "Add it to Claude Code:", f"  {self.claude_add}"))

    def _repr_html_(self) -> str:
        command = f'<pre style="{WRAPPED_PRE_STYLE};user-select:all">{escape(self.claude_add)}</pre>'
        return render_html_table(("Server", self.name), self._get_summary_rows()) + disable_mathjax(
            f"Add it to Claude Code:{command}"
        )


def export_server(
    engine: Engine, directory: Path, queries: Labels | None = None, *, reset: bool = False, **arguments: Any
) -> Export:
    """`arguments` are fields of `ExportOptions`; one that is None keeps the earlier export's value.

    With `reset`, it gets its default instead. A failure leaves `directory` unchanged.
    """
    directory, arguments = directory.expanduser().resolve(), normalize_arguments(arguments)
    if engine.settings.lab.is_relative_to(directory):
        raise ExportError(f"Cannot replace {directory}: it contains the lab. Export to another directory.")
    preserved_files: list[str] = []
    manifest_options: dict[str, Any] = {}
    with (
        translate_disk_full_errors(directory),
        replace_export_directory(directory, preserved_files, manifest_options) as output_directory,
    ):
        options = ExportOptions(**arguments) if reset else merge_options(directory, arguments)
        set_names = tuple(engine.store.resolve_scope(options.sets or None))
        defaults = ExportOptions(name=generate_server_name(set_names, directory))
        options = replace(options, name=validate_server_name(options.name or defaults.name))
        pipeline = options.pipeline or engine.pipeline
        try:
            check, keys = _write_export(engine, output_directory, options, pipeline, set_names, queries)
        except ExportError as error:
            raise ExportError(f"{error}\nNothing was written to {directory}.") from None
        manifest_options.update(record_options(options))
        disk_bytes = get_directory_size(output_directory)
    changed_options = [name for name, value in vars(options).items() if value != getattr(defaults, name)]
    return Export(
        folder=directory,
        name=options.name,
        claude_add=format_claude_add_command(options.name, build_export_command(directory)),
        pipeline=repr(pipeline),
        sets=set_names,
        pages=engine.store.count_pages(set_names),
        disk_bytes=disk_bytes,
        tools=options.tools,
        check=check,
        keys=keys,
        kept=tuple(preserved_files),
        reused=tuple(name for name in changed_options if name not in arguments),
    )


def _write_export(
    engine: Engine,
    output_directory: Path,
    options: ExportOptions,
    pipeline: Pipeline,
    set_names: tuple[str, ...],
    queries: Labels | None,
) -> tuple[CheckResult, tuple[str, ...]]:
    """Write and check the server. Also returns the names of the environment variables that it reads."""
    destinations = assign_destinations(options.files, (engine.settings.lab, output_directory))
    # Hold the writer lock, so that no sync changes pages or deletes an index during the copy.
    with engine.store.begin_write():
        engine.purge_deleted_pages(options.sets or None)
        variants = prepare_variants(engine, pipeline, set_names, semantic=options.semantic)
        pipelines = [retriever.pipeline for retriever in variants.values()]
        packages = get_required_packages(pipelines, options.tools)
        expected = list(run_expected_searches(engine, variants, set_names, queries))
        validate_dependencies((stage for root in variants.values() for stage in root.walk()), destinations)
        write_variants(engine, output_directory, variants, set_names, destinations)
    write_runtime(output_directory / "runtime", pipelines, options.tools)
    device = None if "torch" in packages else "cpu"
    _write_server_script(output_directory, {"NAME": options.name, "TOOLS": options.tools, "DEVICE": device})
    (output_directory / "requirements.txt").write_text(format_requirements(packages), "utf-8")
    if options.containers:
        write_container_files(output_directory, options.name)
    copy_data_files(destinations, output_directory)
    env = _read_variables({name for stage in pipeline.walk() for name in stage.traits.key_variables if name})
    return check_export(output_directory, expected, env, options.files), tuple(env)


def _read_variables(names: Collection[str], variables: Variables | None = None) -> dict[str, str]:
    return {name: value for name in sorted(names) if (value := get_variable(name, variables))}


def _write_server_script(output_directory: Path, constants: Mapping[str, object]) -> None:
    source = SERVER_TEMPLATE.read_text("utf-8")
    for name, value in constants.items():
        literal = "None" if value is None else json.dumps(value)
        source = re.sub(rf"(?m)^{name}: .*$", f"{name} = {literal}", source)
    (output_directory / "server.py").write_text(source, "utf-8")
