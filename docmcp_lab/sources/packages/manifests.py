"""Lists a project's direct dependencies from its manifests."""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import yaml

from docmcp_lab.sources.limits import UnreadableFileError, parse_json, read_text
from docmcp_lab.sources.packages.npm.node_modules import get_types_name

# A name with an optional conda channel, unless it only begins a URL, a path or a wheel's file name.
_REQUIREMENT = re.compile(r"(?:[\w.-]+::)?([A-Za-z0-9][\w.-]*+)(?<!\.whl)(?![:/\\+])")
_EGG_NAME = re.compile(r"#egg=([\w.-]+)")
_INCLUDED_FILE = re.compile(r"(?:-r|--requirement)[ =]*(.+)")
_DEVELOPMENT_FILE = re.compile(r"(?<![a-z])(?:dev|test|lint|doc|typing|ci\b)")
_REQUIREMENTS_PATTERNS = (
    "*requirements*.in",
    "*requirements*.txt",
    "requirements/*.in",
    "requirements/*.txt",
)


class Manifests:
    """`dependencies` holds pairs of a location, `pkg:NAME` or `npm:NAME`, and the manifest that names it."""

    def __init__(self, project_directory: Path, *, include_development: bool = True) -> None:
        self._directory, self._include_development = project_directory, include_development
        read_package_json = partial(_read_package_json, include_development=include_development)
        read_pyproject = partial(_read_pyproject, include_development=include_development)
        self.dependencies: list[tuple[str, Path]] = []
        self.errors: dict[Path, str] = {}
        self._add_dependencies(self._find_files("pyproject.toml"), read_pyproject)
        self._add_dependencies(self._find_files(*_REQUIREMENTS_PATTERNS), self._read_requirements)
        self._add_dependencies(self._find_files("environment.yml", "environment.yaml"), _read_conda_file)
        self._add_dependencies(self._find_files("package.json"), read_package_json)
        for file in self._find_files("package.json", "pnpm-workspace.yaml"):
            self._add_dependencies(self._read_manifest(file, self._list_workspaces), read_package_json)

    def _find_files(self, *patterns: str) -> list[Path]:
        return [file for pattern in patterns for file in sorted(self._directory.glob(pattern))]

    def _add_dependencies(self, files: list[Path], list_locations: Callable[[Path], Iterable[str]]) -> None:
        for file in files:
            self.dependencies += [(location, file) for location in self._read_manifest(file, list_locations)]

    def _read_manifest[T](self, file: Path, read_items: Callable[[Path], Iterable[T]]) -> list[T]:
        try:
            return list(read_items(file))
        except (UnreadableFileError, ValueError, yaml.YAMLError, RecursionError) as error:
            self.errors[file] = " ".join(str(error).split())
        except AttributeError, TypeError:
            self.errors[file] = "its dependencies do not have the documented structure"
        return []

    def _read_requirements(self, file: Path) -> Iterator[str]:
        is_development = _DEVELOPMENT_FILE.search(file.stem)
        files = [file] if self._include_development or not is_development else []
        for path in files:
            for line in _list_direct_requirements(path):
                if not (included := _INCLUDED_FILE.fullmatch(line)):
                    yield from _parse_requirements([line])
                    continue
                target = (path.parent / included[1]).resolve()
                if target.is_relative_to(self._directory.resolve()) and target not in files:
                    files.append(target)

    def _list_workspaces(self, file: Path) -> Iterator[Path]:
        """Yield the package.json of each member of an npm, Yarn or pnpm workspace."""
        text = read_text(file)
        patterns = parse_json(text).get("workspaces", []) if file.suffix == ".json" else yaml.safe_load(text)
        patterns = patterns.get("packages", []) if isinstance(patterns, dict) else patterns or []
        excluded = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
        included = [pattern for pattern in patterns if not pattern.startswith(("!", "/", ".."))]
        for manifest in self._find_files(*(f"{pattern}/package.json" for pattern in included)):
            member = manifest.parent.relative_to(self._directory)
            if "node_modules" not in member.parts and not any(map(member.full_match, excluded)):
                yield manifest


def _list_direct_requirements(file: Path) -> Iterator[str]:
    """A compiled file also lists indirect dependencies, whose `# via` comment names only packages."""
    entries = re.split(r"\n(?=[^\s#])", read_text(file).replace("\r\n", "\n"))
    for entry in entries:
        origin = re.search(r"(?s)# via\b.*", entry) if "==" in entry else None
        if not origin or re.search(r"-r |\((pyproject\.toml|setup\.\w+)", origin[0]):
            lines = (re.split(r"(?:^|\s)#", line)[0].strip() for line in entry.splitlines())
            yield from filter(None, lines)


def _parse_requirements(requirements: Iterable[object], ignored_names: Iterable[str] = ()) -> list[str]:
    matches = (
        _EGG_NAME.search(line) or _REQUIREMENT.match(line) for line in requirements if type(line) is str
    )
    names = [_normalize_name(match[1]) for match in matches if match]
    return [f"pkg:{name}" for name in names if name not in map(_normalize_name, ignored_names)]


def _normalize_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _read_pyproject(file: Path, *, include_development: bool) -> list[str]:
    data = tomllib.loads(read_text(file))
    project, poetry = data.get("project", {}), data.get("tool", {}).get("poetry", {})
    groups = [project.get("dependencies", []), poetry.get("dependencies", {})]
    if include_development:
        groups += project.get("optional-dependencies", {}).values()
        groups += data.get("dependency-groups", {}).values()
        groups += [table.get("dependencies", {}) for table in poetry.get("group", {}).values()]
    requirements = [requirement for group in groups for requirement in group]
    return _parse_requirements(requirements, ["python", project.get("name", "")])


def _read_conda_file(file: Path) -> list[str]:
    entries = yaml.safe_load(read_text(file)).get("dependencies") or []
    pip_entries = [line for entry in entries if isinstance(entry, dict) for line in entry.get("pip") or []]
    return _parse_requirements([*entries, *pip_entries], ["python", "pip"])


def _read_package_json(file: Path, *, include_development: bool) -> list[str]:
    """`npm:NAME` already includes `@types/NAME`."""
    manifest = parse_json(read_text(file))
    tables = ["dependencies", "optionalDependencies", "peerDependencies"]
    tables += ["devDependencies"] if include_development else []
    names = [name for table in tables for name in manifest.get(table, {})]
    covered_names = set(map(get_types_name, names))
    return [f"npm:{name}" for name in names if name not in covered_names]
