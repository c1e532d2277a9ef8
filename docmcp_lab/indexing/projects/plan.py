"""Compares a project as it is now with its sets in the lab."""

import re
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from docmcp_lab.core.errors import DocmcpError, SourceError
from docmcp_lab.core.storage.store import Store
from docmcp_lab.core.storage.trust import Trust
from docmcp_lab.indexing.projects.record import Project, load_projects
from docmcp_lab.indexing.projects.scan import OWN_DOCUMENTATION, Candidate, scan_project, select_python_prefix
from docmcp_lab.sources.packages.ecosystems import find_installed_package
from docmcp_lab.sources.source import Source

MANUAL_PREFIX = "manual of "


class ProjectPlan:
    """`new`, `changed` and `unchanged` map set names to sources. Only `add_manuals` uses the network."""

    def __init__(self, store: Store, project: Project, *, retry: bool = False) -> None:
        self.project, self._retry = project, retry
        self._set_names = {doc_set.name.casefold() for doc_set in store.list_sets()}
        self._stored = {
            doc_set.name: Source.from_data(doc_set.source, store.directory)
            for doc_set in store.list_sets()
            if Trust(store.directory).is_approved("source", doc_set.source)
        }
        directory = Path(project.directory)
        prefix = Path(project.python_prefix) if project.python_prefix else select_python_prefix(directory)
        self._scan = scan_project(directory, prefix)
        self.new: dict[str, Source] = {}
        self.changed: dict[str, Source] = {}
        self.unchanged: dict[str, Source] = {}
        self.skipped = dict(self._scan.manifest_errors)
        # The key and the version of each planned set.
        self.origins: dict[str, tuple[str, str]] = {}
        # Dependencies choose their names before the project's own documentation does.
        for key in sorted(self._scan.candidates, key=lambda key: key == OWN_DOCUMENTATION):
            if self._is_pending(key, candidate := self._scan.candidates[key]):
                self._add_candidate(key, candidate)

    def add_manuals(self) -> None:
        """Plan a set for the manual of each dependency whose version has none yet."""
        from docmcp_lab.sources.packages.manuals import find_manual

        for package_key, package in self._scan.candidates.items():
            key, manual = MANUAL_PREFIX + package_key, replace(package, name=f"{package.name}-docs")
            is_package_kept = not self._is_removed(package_key)
            if not (
                package.source
                and package.source.package
                and is_package_kept
                and self._is_pending(key, manual)
            ):
                continue
            source = self._stored.get(self.project.set_names.get(key, ""))
            try:
                if not source or source.version != package.version:
                    source = find_manual(package.source)
                self._add_candidate(key, replace(manual, source=source))
            except DocmcpError as error:
                self.skipped[manual.name] = str(error)
                self.project.unreadable_versions[key] = package.version

    def list_obsolete_sets(self) -> dict[str, str]:
        """Map the key to the set name for each dependency that is neither declared nor installed any more."""
        obsolete = {}
        for key, name in self.project.set_names.items():
            source = self._stored.get(name)
            is_dropped = key not in self._scan.candidates and not self._scan.manifest_errors
            if is_dropped and source and source.package and _get_installed_version(source) is None:
                obsolete[key] = name
                if (manual_name := self.project.set_names.get(MANUAL_PREFIX + key)) in self._stored:
                    obsolete[MANUAL_PREFIX + key] = str(manual_name)
        return obsolete

    def _is_removed(self, key: str) -> bool:
        return key in self.project.set_names and self.project.set_names[key].casefold() not in self._set_names

    def _is_pending(self, key: str, candidate: Candidate) -> bool:
        if self._is_removed(key):
            self.skipped[candidate.name] = "its set was removed; `docmcp add` restores it"
            return False
        return self._retry or self.project.unreadable_versions.get(key) != candidate.version

    def _add_candidate(self, key: str, candidate: Candidate) -> None:
        if (source := candidate.source) is None:
            self.skipped[candidate.name] = candidate.skip_reason
            return
        name = self.project.set_names.get(key) or self._choose_name(key, candidate.name, source)
        if name in self._stored and self._stored[name].package != source.package:
            return  # The user gave the set another source.
        self.origins[name] = key, candidate.version
        if (stored := self._stored.get(name)) is None:
            self.new[name] = source
            return
        # The options that the user gave to the set remain.
        version = source.version or stored.version
        updated = replace(stored, locations=source.locations, environment=source.environment, version=version)
        (self.unchanged if updated == stored else self.changed)[name] = updated

    def _choose_name(self, key: str, preferred_name: str, source: Source) -> str:
        """Reuse a set that has the same source, and never take the name of another."""
        for name, stored in self._stored.items():
            is_same_environment = stored.environment in (source.environment, ())
            if stored.locations == source.locations and is_same_environment:
                return name
        taken = self._set_names | {name.casefold() for name in (*self.new, *self.project.set_names.values())}
        alternatives = (f"{preferred_name}-{number}" for number in count(2))
        return next(name for name in chain([preferred_name], alternatives) if name.casefold() not in taken)


def get_package_location(key: str) -> str:
    """The package of a key of `Project.set_names`, which may name its manual or one of its versions."""
    return re.sub(r"(?<!:)@.*", "", key.removeprefix(MANUAL_PREFIX))


def list_version_warnings(store: Store) -> tuple[str, ...]:
    """Describe the packages whose installed version is not the indexed one, and new dependencies."""
    warnings = []
    for doc_set in store.list_sets():
        if not doc_set.source or not Trust(store.directory).is_approved("source", doc_set.source):
            continue
        source, indexed_version = Source.from_data(doc_set.source, store.directory), doc_set.about.version
        version = _get_installed_version(source) if source.package and not source.version else ""
        if version is None:
            warnings.append(f"{doc_set.name} is no longer installed. Install it, or remove the set.")
        elif version not in ("", indexed_version):
            change = f"{version} is installed, but {indexed_version} is indexed"
            warnings.append(f"{doc_set.name} {change}. Run `docmcp sync`.")
    for project in load_projects(store):
        if Path(project.directory).is_dir() and (names := ", ".join(ProjectPlan(store, project).new)):
            warnings.append(f"New in {project.directory}: {names}. Run `docmcp sync`.")
    return tuple(warnings)


def _get_installed_version(source: Source) -> str | None:
    try:
        return find_installed_package(source).version
    except SourceError:
        return None
