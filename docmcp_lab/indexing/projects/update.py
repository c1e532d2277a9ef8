"""Adds a project to a lab, and follows its dependencies on each sync."""

import html
import logging
import shlex
from dataclasses import dataclass
from pathlib import Path

from docmcp_lab.core.cluster import Cluster
from docmcp_lab.core.display import render_html_table
from docmcp_lab.core.errors import InputError, SourceError
from docmcp_lab.indexing.projects.plan import ProjectPlan, get_package_location
from docmcp_lab.indexing.projects.record import Project, load_projects, save_project
from docmcp_lab.indexing.projects.scan import OWN_DOCUMENTATION, select_python_prefix
from docmcp_lab.indexing.publish import (
    SyncReports,
    create_writer,
    finish_sets,
    load_stored_sources,
    publish_sources,
    remove_set,
    sync_stored_sources,
)
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.sources.locations import validate_path
from docmcp_lab.sources.packages.manifests import Manifests
from docmcp_lab.sources.source import Source

_EMBEDDING_MESSAGE = (
    "Keyword search works now; `%s` connects Claude Code.\n"
    "Building the vectors. Ctrl-C keeps the sets, and `docmcp sync` resumes."
)


@dataclass(frozen=True, repr=False)
class ProjectReport:
    """`skipped` maps a dependency or a manifest to the cause. `connect_command` configures a client."""

    sets: SyncReports
    skipped: dict[str, str]
    connect_command: str

    def __repr__(self) -> str:
        skipped = [f"Skipped {name}: {cause}" for name, cause in self.skipped.items()]
        instructions = "To connect Claude Code (`docmcp install --help` lists other clients), run:"
        return "\n".join([repr(self.sets), *skipped, "", instructions, f"  {self.connect_command}"])

    def _repr_html_(self) -> str:
        skipped = render_html_table(("Skipped", "Cause"), list(self.skipped.items())) if self.skipped else ""
        instructions = f"<p>To connect Claude Code, run <code>{html.escape(self.connect_command)}</code></p>"
        return self.sets._repr_html_() + skipped + instructions


def add_project(
    engine: Engine, directory: str | Path, *, fetch: bool, environment: str | Path | None
) -> ProjectReport:
    path = Path(validate_path(str(directory)))
    if not path.is_dir():
        raise InputError(f"{path} is not a directory. Give the directory that holds the project's manifest.")
    projects = {project.directory: project for project in load_projects(engine.store)}
    project = projects.get(str(path)) or Project(str(path))
    prefix = validate_path(str(environment)) if environment else select_python_prefix(path)
    is_prefix_kept = not environment and project.python_prefix and Path(project.python_prefix).is_dir()
    project.python_prefix = project.python_prefix if is_prefix_kept else str(prefix or "")
    project.fetch |= fetch
    plan = ProjectPlan(engine.store, project, retry=True)
    if plan.new:
        logging.getLogger(__name__).info("Reading %s.", ", ".join(plan.new))
    reports = _apply_plan(engine, plan, refreshed_sources=plan.unchanged)
    if not reports:
        causes = "".join(f" Skipped {name}: {cause.rstrip('.')}." for name, cause in plan.skipped.items())
        raise SourceError(
            f"Found nothing to index in {path}.{causes} Install the project's dependencies, or give "
            "a directory with a README, docs/, pyproject.toml, requirements.txt or package.json."
        )
    lab = engine.settings.lab
    lab_option = "" if lab == Path(".docmcp").resolve() else f" --lab {shlex.quote(str(lab))}"
    connect_command = f"docmcp{lab_option} install claude-code --scope project"
    if engine.get_unfinished_sets():
        logging.getLogger(__name__).info(_EMBEDDING_MESSAGE, connect_command)
    _finish_reported_sets(engine, reports)
    return ProjectReport(reports, plan.skipped, connect_command)


def sync_lab(engine: Engine, *, force: bool, cluster: Cluster) -> SyncReports:
    """Add and remove the sets of changed dependencies, then sync all other sets."""
    reports = SyncReports()
    for project in load_projects(engine.store):
        if not Path(project.directory).is_dir():
            continue  # The sync of its sets reports the missing directory.
        plan = ProjectPlan(engine.store, project)
        known_causes = set(plan.skipped)
        reports.merge(_apply_plan(engine, plan, {}, cluster))
        _finish_reported_sets(create_writer(engine, cluster), reports)
        reports.notes += [
            f"Skipped {name}: {plan.skipped[name]}" for name in plan.skipped.keys() - known_causes
        ]
    if not reports:
        reports.merge(sync_stored_sources(engine, force=force, cluster=cluster))
    elif names := list(load_stored_sources(engine).keys() - {report.name for report in reports}):
        reports.merge(sync_stored_sources(engine, names, force=force, cluster=cluster))
    return reports


def _apply_plan(
    engine: Engine, plan: ProjectPlan, refreshed_sources: dict[str, Source], cluster: Cluster = None
) -> SyncReports:
    project, reports = plan.project, SyncReports()
    if project.fetch:
        plan.add_manuals()
    for key, name in plan.list_obsolete_sets().items():
        remove_set(engine.settings, name, engine)
        del project.set_names[key]
        reports.notes.append(f"Removed {name}, which is no longer a dependency.")
    errors: dict[str, SourceError] = {}
    # New sets are published separately, because then keyword search works before their vectors exist.
    for sources in filter(None, (plan.new, plan.changed | refreshed_sources)):
        reports.merge(publish_sources(engine, sources, cluster=cluster, errors=errors, finish=False))
    for name, (key, version) in plan.origins.items():
        if name in errors:
            plan.skipped[name] = str(errors[name])
        if name in errors and name in plan.new:
            project.unreadable_versions[key] = version
        else:
            project.set_names[key] = name
            project.unreadable_versions.pop(key, None)
    if project.set_names:
        save_project(engine.store, project)
    if plan.new and engine.get_unfinished_sets():
        _order_unfinished_sets(engine, project)
    return reports


def _order_unfinished_sets(engine: Engine, project: Project) -> None:
    """Development dependencies are embedded last, and otherwise the smallest set first."""
    manifests = Manifests(Path(project.directory), include_development=False)
    runtime_keys = {OWN_DOCUMENTATION, *(location for location, _ in manifests.dependencies)}
    runtime_names = {
        name for key, name in project.set_names.items() if get_package_location(key) in runtime_keys
    }
    with engine.store.begin_write():
        doc_sets = [docs for docs in engine.store.list_sets() if docs.name in engine.get_unfinished_sets()]
        doc_sets.sort(key=lambda docs: (docs.name not in runtime_names, docs.characters))
        engine.mark_unfinished(docs.name for docs in doc_sets)


def _finish_reported_sets(engine: Engine, reports: SyncReports) -> None:
    if engine.get_unfinished_sets():
        finish_sets(engine, {report.name for report in reports})
        engine.delete_stale_indexes()
