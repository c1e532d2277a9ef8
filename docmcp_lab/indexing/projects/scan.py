"""Finds what a project directory offers to index. Reads only manifests and package metadata."""

import json
import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from docmcp_lab.core.errors import DocmcpError
from docmcp_lab.sources.metadata import read_project_metadata
from docmcp_lab.sources.packages.ecosystems import find_installed_package
from docmcp_lab.sources.packages.manifests import Manifests
from docmcp_lab.sources.python_environment import find_project_prefix
from docmcp_lab.sources.source import Source, make_source

OWN_DOCUMENTATION = "documentation"
_DOCUMENTATION_NAME = re.compile(r"(?i)readme(\.(md|mdx|rst|txt|adoc))?|docs?|(claude|agents)\.md")


@dataclass(frozen=True)
class Candidate:
    """A possible set. `source` is None if `skip_reason` says why it cannot be read."""

    name: str
    source: Source | None
    version: str = ""
    skip_reason: str = ""


@dataclass
class ProjectScan:
    """`candidates` is keyed by OWN_DOCUMENTATION or by a dependency's location, such as `pkg:httpx`."""

    candidates: dict[str, Candidate] = field(default_factory=dict)
    manifest_errors: dict[str, str] = field(default_factory=dict)


def scan_project(directory: Path, python_prefix: Path | None) -> ProjectScan:
    manifests = Manifests(directory)
    scan = ProjectScan(
        manifest_errors={
            _get_relative_path(file, directory): cause for file, cause in manifests.errors.items()
        }
    )
    paths = sorted(path for path in directory.iterdir() if _DOCUMENTATION_NAME.fullmatch(path.name))
    if paths := [path for path in paths if path.exists()]:
        # A directory's name differs between checkouts, and is often a common word such as `app`.
        name = _make_set_name(read_project_metadata(directory).title or directory.name)
        scan.candidates[OWN_DOCUMENTATION] = Candidate(name, make_source(paths))
    for location, manifest in manifests.dependencies:
        candidate = _inspect_dependency(location, manifest, python_prefix)
        first = scan.candidates.setdefault(location, candidate)
        # The members of a workspace may have installed different versions.
        if candidate.source and candidate.version != first.version:
            key = f"{location}@{candidate.version}" if first.source else location
            scan.candidates[key] = candidate
    return scan


def select_python_prefix(directory: Path) -> Path | None:
    """This program's environment counts only if it is the project's, or if it is not an isolated one."""
    is_isolated = sys.prefix != sys.base_prefix or "CONDA_PREFIX" in os.environ
    return find_project_prefix(directory) or (None if is_isolated else Path(sys.prefix))


def _inspect_dependency(location: str, manifest: Path, python_prefix: Path | None) -> Candidate:
    name = _make_set_name(location.partition(":")[2].removeprefix("@types/"))
    environment = manifest.parent if location.startswith("npm:") else python_prefix
    if environment is None:
        reason = "the project has no Python environment; create or activate one, or give --environment"
        return Candidate(name, None, skip_reason=reason)
    try:
        source = make_source(_translate_conda_name(location, environment), environment=environment)
        return Candidate(name, source, find_installed_package(source).version)
    except DocmcpError as error:
        return Candidate(name, None, skip_reason=str(error).partition(". ")[0])


def _translate_conda_name(location: str, prefix: Path) -> str:
    """A conda package's record names the distribution that it installs: pytorch installs torch."""
    name = location.removeprefix("pkg:")
    for file in prefix.glob(f"conda-meta/{name}-[0-9]*.json") if location.startswith("pkg:") else ():
        with suppress(OSError, ValueError):
            paths = "\n".join(json.loads(file.read_bytes()).get("files", []))
            if distribution := re.search(r"site-packages/([\w.]+)-[^/]+\.(?:dist|egg)-info", paths):
                return f"pkg:{distribution[1]}"
    return location


def _make_set_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text)[:80].strip("-.") or "project"


def _get_relative_path(file: Path, directory: Path) -> str:
    return file.relative_to(directory).as_posix()
