"""The packages that an exported server needs, pinned to the versions that it was checked with."""

from collections.abc import Collection, Iterable
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from docmcp_lab.deploy.runtime import find_tool_modules
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.user_code.capture import find_imported_distributions

RUNTIME_PACKAGES = (
    "filelock",
    "loky",
    "markdown-it-py",
    "mcp",
    "numpy",
    "PyStemmer",
    "python-dotenv",
    "rapidfuzz",
    "tqdm",
)
# Other distributions that provide the same module.
_ALTERNATIVE_BUILDS = {"faiss-cpu": ("faiss-gpu", "faiss")}
_PLATFORMS = (
    {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix", "platform_machine": "x86_64"},
    {"sys_platform": "darwin", "platform_system": "Darwin", "os_name": "posix", "platform_machine": "arm64"},
    {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt", "platform_machine": "AMD64"},
)


def get_required_packages(pipelines: Iterable[Pipeline], tools: Collection[str] = ()) -> set[str]:
    names = set(RUNTIME_PACKAGES)
    for path in find_tool_modules(tools):
        names.update(find_imported_distributions(path.read_text("utf-8")))
    for stage in (stage for pipeline in pipelines for stage in pipeline.walk()):
        names.update(stage.traits.requirements, *map(find_imported_distributions, stage.sources))
    return set(map(canonicalize_name, names))


def format_requirements(packages: Iterable[str]) -> str:
    """Pin `packages` and their transitive dependencies. Those of only some platforms are left to pip."""
    pending, visited, lines = list(map(Requirement, packages)), set(), set()
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        if (key := (name, frozenset(requirement.extras))) in visited:
            continue
        visited.add(key)
        builds = (name, *_ALTERNATIVE_BUILDS.get(name, ()))
        distribution = next((item for build in builds for item in metadata.distributions(name=build)), None)
        # The package index lacks local versions such as "+cpu".
        lines.add(f"{name}=={distribution.version.partition('+')[0]}" if distribution else name)
        if distribution and canonicalize_name(distribution.name) == name:
            dependencies = map(Requirement, distribution.requires or ())
            pending += (item for item in dependencies if _applies_on_all_platforms(item, requirement.extras))
    return "".join(f"{line}\n" for line in sorted(lines))


def _applies_on_all_platforms(requirement: Requirement, extras: Collection[str]) -> bool:
    marker = requirement.marker
    return not marker or any(
        all(marker.evaluate({**platform, "extra": extra}) for platform in _PLATFORMS)
        for extra in ("", *extras)
    )
