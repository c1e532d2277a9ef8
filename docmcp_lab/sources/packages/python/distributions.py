"""Maps between import names and installed distributions."""

import os
import sys
from dataclasses import dataclass
from importlib.metadata import Distribution

from docmcp_lab.core.errors import SourceError
from docmcp_lab.sources.python_environment import PythonEnvironment

_NON_API_PACKAGES = {"test", "tests", "docs", "examples", "benchmarks", "setup"}


@dataclass(frozen=True)
class InstalledPackage:
    import_names: list[str]
    version: str
    distribution: Distribution | None


def find_package(name: str, environment: PythonEnvironment) -> InstalledPackage:
    """`name` is an import name, or a distribution's name (PyYAML installs yaml)."""
    if name.partition(".")[0] in sys.stdlib_module_names and environment.find_roots(name):
        return InstalledPackage([name], environment.python_version, None)
    if roots := environment.find_roots(name):
        # A copy without metadata on PYTHONPATH does not have the version of the one that it shadows.
        parent = roots[0].parent
        scope = PythonEnvironment([parent]) if parent in environment.directories else environment
        owner = _find_owner(name, scope)
        return InstalledPackage([name], owner.version if owner else "", owner)
    if not (distributions := environment.list_distributions(name=name)):
        raise SourceError(
            f"The package {name!r} is not installed in {environment}. "
            "Install it there, or name another environment with environment= (--environment)."
        )
    import_names = _list_import_names(distributions[0])
    if not import_names and environment.find_roots(name.replace("-", "_")):
        import_names = [name.replace("-", "_")]  # An editable install lists only its path file.
    if not import_names:
        raise SourceError(f"The distribution {name!r} lists no Python modules. Use the name that you import.")
    return InstalledPackage(import_names, distributions[0].version, distributions[0])


def _find_owner(import_name: str, environment: PythonEnvironment) -> Distribution | None:
    for name in (import_name, import_name.partition(".")[0]):
        if distributions := environment.list_distributions(name=name):
            return distributions[0]
    for distribution in environment.list_distributions():
        if any(f"{import_name}.".startswith(f"{name}.") for name in _list_import_names(distribution)):
            return distribution
    return None


def _list_import_names(distribution: Distribution) -> list[str]:
    """Return the public packages. In a shared namespace, that is `google.protobuf` and not `google`."""
    paths = [line.partition(",")[0] for line in (distribution.read_text("RECORD") or "").splitlines()]
    modules: dict[str, list[list[str]]] = {}
    for path in paths:
        stem, _, suffix = path.rpartition(".")
        if suffix in ("py", "pyi") and all(map(str.isidentifier, parts := stem.split("/"))):
            modules.setdefault(parts[0], []).append(parts)
    common_parts = [os.path.commonprefix(group) for group in modules.values()]  # noqa: RUF071
    names = [".".join(parts).removesuffix(".__init__") for parts in common_parts]
    names = [name for name in names if not name.startswith("_")]
    names = names or (distribution.read_text("top_level.txt") or "").split()
    return sorted(name for name in names if not name.startswith("_") and name not in _NON_API_PACKAGES)
