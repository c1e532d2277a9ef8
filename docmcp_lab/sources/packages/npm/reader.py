"""Reads an installed npm package as a set: its Markdown files and a page for each export."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.records import Page, Problem, SetMetadata
from docmcp_lab.sources.formats.front_matter import build_markdown_page
from docmcp_lab.sources.formats.mdx import convert_mdx
from docmcp_lab.sources.limits import UnreadableFileError, read_text
from docmcp_lab.sources.packages.npm.node_modules import NpmPackage, find_typed_package, require_npm_package
from docmcp_lab.sources.packages.npm.pages import ApiReference
from docmcp_lab.sources.packages.npm.resolver import Resolver
from docmcp_lab.sources.packages.symbols import render_symbols
from docmcp_lab.sources.source import SourceContent

MAX_ENTRY_POINTS = 2000
_NON_DOCUMENTATION = re.compile(
    r"(?i)(?:.*/)?(?:licen[cs]e|notice|third.party|code.of.conduct|contributing|governance|sponsors)[^/]*"
)
_SKIPPED_DIRECTORIES = {"node_modules", "test", "tests", "fixtures", "templates"}


def read_npm_package(name: str, project_directory: Path) -> SourceContent:
    package = require_npm_package(name, project_directory)
    typed_package = find_typed_package(name, project_directory)
    content = _read_declarations(name, typed_package, package.version) if typed_package else SourceContent()
    content.pages = [*_read_markdown_files(package, content.problems), *content.pages]
    if not content.pages:
        causes = "".join(f" ({problem.path}: {problem.reason})" for problem in content.problems[:3])
        raise SourceError(
            f"{name!r} has no Markdown files or type declarations{causes}. Add its website instead."
        )
    description = str(package.manifest.get("description", ""))
    content.metadata = SetMetadata(title=name, description=description, version=package.version)
    return content


def _read_declarations(name: str, package: NpmPackage, version: str) -> SourceContent:
    resolver = Resolver()
    # @types/scope__name describes @scope/name.
    import_name = re.sub(r"^(.+)__", r"@\1/", name[7:]) if name.startswith("@types/") else name
    entry_points = islice(package.entry_points.items(), MAX_ENTRY_POINTS)
    modules = {import_name + subpath: resolver.load_module(file, package) for subpath, file in entry_points}
    modules = {key: module for key, module in modules.items() if resolver.get_exports(module)}
    # `node:fs` holds the declarations, and `fs` only re-exports them.
    ambient_modules = sorted(
        resolver.ambient_modules.items(), key=lambda item: not item[1].scopes[0].entities
    )
    own_modules = {key: module for key, module in ambient_modules if module.scopes[0].file.package == package}
    symbols = list(ApiReference(resolver, modules | own_modules).build_symbols())
    # A module that only repeats the exports of others would have an empty page.
    parents = {symbol.name.rpartition(".")[0] for symbol in symbols}
    namespace_names = {symbol.name for symbol in symbols if not symbol.text and not symbol.signatures}
    content = render_symbols(
        (symbol for symbol in symbols if symbol.name not in namespace_names - parents), version
    )
    content.problems = [
        Problem("failed", file.name, reason) for file, reason in resolver.parse_errors.items()
    ]
    if len(package.entry_points) > MAX_ENTRY_POINTS:
        content.problems.append(Problem("incomplete", "", f"it has over {MAX_ENTRY_POINTS:,} entry points"))
    return content


def _read_markdown_files(package: NpmPackage, problems: list[Problem]) -> Iterator[Page]:
    for directory, directory_names, file_names in package.directory.walk():
        directory_names[:] = sorted(
            name for name in directory_names if name not in _SKIPPED_DIRECTORIES and name[0] != "."
        )
        for file in sorted(directory / name for name in file_names):
            path = file.relative_to(package.directory).as_posix()
            is_markdown = file.suffix.lower() in (".md", ".mdx", ".markdown")
            if not is_markdown or _NON_DOCUMENTATION.fullmatch(path) or file.is_symlink():
                continue
            try:
                if text := read_text(file).strip():
                    yield build_markdown_page(
                        path, convert_mdx(text) if file.suffix == ".mdx" else f"{text}\n"
                    )
            except UnreadableFileError as error:
                problems.append(Problem("failed", path, str(error)))
