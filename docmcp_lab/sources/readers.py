"""Selects the reader for a source. Readers are imported on first use."""

from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from docmcp_lab.core.errors import SourceError
from docmcp_lab.sources.conversion.cache import ConversionCache
from docmcp_lab.sources.source import Source, SourceContent

# Each module has `read_sets(source, files)`, which returns [] if the files are not in its format.
LOCAL_READERS = ("local.beir", "dita.maps", "dita.published")


def read_source(
    source: Source, cache_directory: Path, stored_digests: Mapping[str, str] | None = None
) -> list[SourceContent]:
    """Read each set at the source. `cache_directory` persists between syncs.

    A reader may yield stubs for the pages in `stored_digests`, the digest of each stored path.
    """
    if source.url:
        return [import_module("docmcp_lab.sources.web").read_website(source, cache_directory, stored_digests)]
    if source.package:
        return [import_module("docmcp_lab.sources.packages.ecosystems").read_package(source, cache_directory)]
    cache = ConversionCache(cache_directory, stored_digests)
    if not source.repository:
        return _read_files(source, cache)
    from docmcp_lab.sources.local.repository import Checkout

    checkout = Checkout(source, cache_directory)
    root = checkout.get_root()
    base_url = checkout.format_url(root if root.is_dir() else root.parent)
    contents = _read_files(replace(source, locations=(str(root),)), cache, base_url)
    for content in contents:
        content.metadata = replace(content.metadata, version=checkout.format_version())
    return contents


def _read_files(source: Source, cache: ConversionCache, base_url: str = "") -> list[SourceContent]:
    from docmcp_lab.sources.local.directory import read_directory
    from docmcp_lab.sources.local.files import SourceFiles

    files = SourceFiles(source.locations, source.matches_patterns)
    for module_name in LOCAL_READERS:
        if contents := import_module(f"docmcp_lab.sources.{module_name}").read_sets(source, files):
            for content in contents:
                content.is_converted_whole = True
            return list(contents)
    return [read_directory(source, files, cache, base_url)]


def compute_watch_signature(source: Source) -> object | None:
    """A cheap value that changes when a local source may have; None for a website or a repository."""
    from docmcp_lab.sources.local.files import SourceFiles
    from docmcp_lab.sources.packages.ecosystems import find_roots

    if source.url or source.repository:
        return None
    try:
        roots = find_roots(source) if source.package else [*source.locations, source.ditaval]
        return SourceFiles(filter(None, roots)).compute_signature()
    except SourceError as error:
        return str(error)
