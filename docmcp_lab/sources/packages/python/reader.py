"""Reads an installed Python package as a set of pages."""

from dataclasses import replace
from importlib.metadata import Distribution
from pathlib import Path

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.records import Page, Problem, SetMetadata, TocEntry
from docmcp_lab.sources.formats.rst import convert_rst
from docmcp_lab.sources.packages.python.distributions import InstalledPackage, find_package
from docmcp_lab.sources.packages.python.entries import Reference
from docmcp_lab.sources.packages.python.pages import build_symbol
from docmcp_lab.sources.packages.python.parse_cache import ParseCache
from docmcp_lab.sources.packages.python.resolver import Resolver
from docmcp_lab.sources.packages.symbols import Symbol, render_symbols
from docmcp_lab.sources.python_environment import PythonEnvironment
from docmcp_lab.sources.source import SourceContent


def read_python_package(name: str, environment: PythonEnvironment, cache_directory: Path) -> SourceContent:
    """Parse the package, unless the pages cached in `cache_directory` are current."""
    package = find_package(name, environment)
    cache = ParseCache(cache_directory, package, environment)
    if not (content := cache.load()):
        resolver = Resolver(environment, package.import_names[0])
        content = _parse_package(package, resolver)
        cache.save(content, resolver.list_visited_packages())
    if package.distribution and (readme := _read_readme(package.distribution)):
        content.pages = [*content.pages, readme]
        content.toc.append(TocEntry(readme.title, readme.path))
    title = package.import_names[0] if len(package.import_names) == 1 else name
    summary = package.distribution.metadata.get("Summary", "") if package.distribution else ""
    metadata = SetMetadata(title=f"{title} API reference", description=summary, version=package.version)
    return replace(content, metadata=metadata)


def _parse_package(package: InstalledPackage, resolver: Resolver) -> SourceContent:
    symbols: list[Symbol] = []
    for module in filter(None, map(resolver.load_module, package.import_names)):
        reference = Reference(resolver, module)
        symbols += [build_symbol(entry, reference) for entry in reference.entries.values()]
    if not symbols:
        names = ", ".join(package.import_names)
        raise SourceError(f"{names} has no Python source or stubs. Check the name, or add its website.")
    content = render_symbols(symbols, package.version)
    content.problems = [Problem("failed", module, reason) for module, reason in resolver.parse_errors.items()]
    return content


def _read_readme(distribution: Distribution) -> Page | None:
    """Without a content type, the description is reStructuredText, as the metadata specification says."""
    text = distribution.metadata.get("Description", "").strip()
    if not text or text == "UNKNOWN":
        return None
    content_type = distribution.metadata.get("Description-Content-Type", "text/x-rst")
    markdown = convert_rst(text) if content_type.startswith("text/x-rst") else f"{text}\n"
    return Page("README", f"{distribution.name} README", markdown)
