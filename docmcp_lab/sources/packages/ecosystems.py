"""Dispatches a package source to its ecosystem. Readers are imported on first use."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from docmcp_lab.core.errors import DocmcpError, SourceError
from docmcp_lab.sources.packages.npm.node_modules import NpmPackage, find_typed_package, require_npm_package
from docmcp_lab.sources.packages.python.distributions import InstalledPackage, find_package
from docmcp_lab.sources.python_environment import PythonEnvironment, select_directories
from docmcp_lab.sources.source import Source, SourceContent


def read_package(source: Source, cache_directory: Path) -> SourceContent:
    with _translate_errors(source):
        if source.is_npm:
            from docmcp_lab.sources.packages.npm.reader import read_npm_package

            return read_npm_package(source.package, Path(source.environment[0]))
        from docmcp_lab.sources.packages.python.reader import read_python_package

        return read_python_package(source.package, _open_environment(source), cache_directory)


def find_installed_package(source: Source) -> InstalledPackage | NpmPackage:
    """Read only the package's metadata. Raise SourceError if it is not installed."""
    with _translate_errors(source):
        if source.is_npm:
            return require_npm_package(source.package, Path(source.environment[0]))
        return find_package(source.package, _open_environment(source))


def find_roots(source: Source) -> list[Path]:
    """Return the directories and files whose changes a watcher follows."""
    package = find_installed_package(source)
    if isinstance(package, InstalledPackage):
        environment = _open_environment(source)
        return [root for name in package.import_names for root in environment.find_roots(name)]
    typed_package = find_typed_package(source.package, Path(source.environment[0])) or package
    # Only a workspace's files change without a new package.json.
    directories = (package.directory, typed_package.directory)
    return [path / "package.json" if "node_modules" in path.parts else path for path in directories]


@contextmanager
def _translate_errors(source: Source) -> Iterator[None]:
    """A package can hold any code and metadata, and its failure must not stop the other sets."""
    try:
        yield
    except DocmcpError:
        raise
    except Exception as error:
        raise SourceError(
            f"Cannot read the package {source.package!r} ({type(error).__name__}: {str(error)[:200]}). "
            "Install it again, or add its website instead."
        ) from error


def _open_environment(source: Source) -> PythonEnvironment:
    """A source that was stored without an environment was read from this program's own."""
    return PythonEnvironment(source.environment or select_directories(source.package, Path(sys.prefix)))
