"""Locates the packages of a Python environment. Neither its interpreter nor its code is run."""

import json
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from importlib import metadata
from pathlib import Path
from urllib.request import url2pathname

from docmcp_lab.core.errors import SourceError

_ENVIRONMENT_DIRECTORIES = (".venv", "venv", "env", ".pixi/envs/default")


class PythonEnvironment:
    """`directories` are import directories, as on PYTHONPATH, and environment prefixes, in search order."""

    def __init__(self, directories: Sequence[str | Path]) -> None:
        self.directories = [Path(directory) for directory in directories]
        for directory in self.directories:
            if not directory.is_dir():
                raise SourceError(
                    f"The environment {directory} does not exist. "
                    "Create it again, or add the set again to read the active one."
                )

    def __str__(self) -> str:
        return ", ".join(map(str, self.directories))

    @cached_property
    def search_paths(self) -> list[Path]:
        """The equivalent of `sys.path`."""
        paths: list[Path] = []
        for directory in self.directories:
            paths += _list_prefix_paths(directory) if _is_prefix(directory) else [directory]
        return [path for path in dict.fromkeys(paths) if path.is_dir()]

    @cached_property
    def python_version(self) -> str:
        prefixes = list(filter(_is_prefix, self.directories))
        if prefixes and not _is_own_prefix(prefixes[0]):
            config = _read_venv_config(prefixes[0])
            libraries = [path.parent.name for path in prefixes[0].glob("lib/python3.*/site-packages")]
            text = " ".join([config.get("version_info", ""), config.get("version", ""), *libraries])
            if version := re.search(r"\d+\.\d+(\.\d+)?", text):
                return version[0]
        return ".".join(map(str, sys.version_info[:3]))

    def find_roots(self, name: str) -> list[Path]:
        """Return the directories, or the single file, of the top-level package of `name`, if installed."""
        top_package = name.partition(".")[0]
        namespace_directories = []
        for path, entries in self._listings.items():
            directory = path / top_package
            is_directory = top_package in entries and directory.is_dir()
            if is_directory and any(directory.glob("__init__.*")):
                return [directory]
            for file_name in (f"{top_package}.py", f"{top_package}.pyi"):
                if file_name in entries:
                    return [path / file_name]
            if is_directory:
                namespace_directories.append(directory)
        return namespace_directories

    def list_distributions(self, name: str | None = None) -> list[metadata.Distribution]:
        return list(metadata.distributions(name=name, path=list(map(str, self.search_paths))))

    @cached_property
    def _listings(self) -> dict[Path, set[str]]:
        """Comparing with a listing respects letter case on every file system, as `import` does."""
        return {path: {entry.name for entry in path.iterdir()} for path in self.search_paths}


def find_project_prefix(project_directory: Path) -> Path | None:
    """Return the project's virtual environment, or else the activated one. This program's own comes last."""
    candidates = []
    for directory in (project_directory, *project_directory.parents):
        if directory == Path.home() != project_directory:
            break
        names = (os.environ.get("UV_PROJECT_ENVIRONMENT"), *_ENVIRONMENT_DIRECTORIES)
        candidates = [directory / name for name in names if name and _is_prefix(directory / name)]
        if candidates or (directory / ".git").exists():
            break
    # Conda activates its base environment in every shell, so that one belongs to no project.
    is_conda_base = os.environ.get("CONDA_DEFAULT_ENV") == "base"
    activated = [os.environ.get("VIRTUAL_ENV"), None if is_conda_base else os.environ.get("CONDA_PREFIX")]
    candidates += [Path(prefix).absolute() for prefix in activated if prefix and _is_prefix(Path(prefix))]
    return min(candidates, key=_is_own_prefix, default=None)


def select_directories(package: str, prefix: Path | None = None) -> tuple[str, ...]:
    """Return the `directories` to store for `package`: `prefix`, after PYTHONPATH if that provides it."""
    prefix = prefix or find_project_prefix(Path.cwd()) or Path(sys.prefix)
    extra_paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if _is_own_prefix(prefix):
        extra_paths += sys.path  # A notebook may have extended it.
    prefix_paths = PythonEnvironment([prefix]).search_paths
    directories = [Path(path).absolute() for path in extra_paths if path and Path(path).is_dir()]
    directories = [directory for directory in dict.fromkeys(directories) if directory not in prefix_paths]
    roots = PythonEnvironment([*directories, prefix]).find_roots(package)
    has_metadata = PythonEnvironment(directories).list_distributions(name=package)
    is_overridden = has_metadata or any(root.parent in directories for root in roots)
    return tuple(map(str, [*directories, prefix] if is_overridden else [prefix]))


def _is_own_prefix(prefix: Path) -> bool:
    return prefix.resolve() == Path(sys.prefix).resolve()


def _is_prefix(directory: Path) -> bool:
    has_marker = (directory / "pyvenv.cfg").is_file() or (directory / "conda-meta").is_dir()
    return has_marker or _is_own_prefix(directory) or bool(_list_site_directories(directory))


def _read_venv_config(prefix: Path) -> dict[str, str]:
    file = prefix / "pyvenv.cfg"
    text = file.read_text("utf-8", "replace") if file.is_file() else ""
    return dict(re.findall(r"(?m)^([\w-]+) *= *(.*?)\s*$", text))


def _list_site_directories(prefix: Path, python: str = "py*") -> list[Path]:
    patterns = (f"lib*/{python}/*-packages", "Lib/site-packages", "lib/python3/dist-packages")
    return [path for pattern in patterns for path in sorted(prefix.glob(pattern), reverse=True)]


def _list_prefix_paths(prefix: Path) -> Iterator[Path]:
    """Yield the standard library, then each site directory followed by its editable installs."""
    if _is_own_prefix(prefix):
        yield Path(sysconfig.get_path("stdlib"))
        user_site = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
        site_directories = [Path(path) for path in (*user_site, *site.getsitepackages())]
    else:
        config, site_directories = _read_venv_config(prefix), _list_site_directories(prefix)
        home = Path(config.get("home", prefix / "bin"))
        python = site_directories[0].parent.name if site_directories else "py*"
        yield from (home.parent / "lib" / python, home / "Lib", prefix / "Lib")
        if config.get("include-system-site-packages") == "true":
            site_directories += _list_site_directories(home.parent, python)
    for directory in site_directories:
        yield directory
        for file in sorted(directory.glob("*.pth")):
            lines = map(str.strip, file.read_text("utf-8-sig", "replace").splitlines())
            yield from (directory / line for line in lines if line and not re.match(r"#|import\s", line))
        # An editable install may use an import hook, but it also records its project directory (PEP 610).
        for file in sorted(directory.glob("*.dist-info/direct_url.json")):
            with suppress(ValueError):
                if (origin := json.loads(file.read_bytes())).get("dir_info", {}).get("editable"):
                    project = Path(url2pathname(origin["url"], require_scheme=True))
                    yield from (project / "src", project / "lib", project)
