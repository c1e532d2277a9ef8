"""Directories and files in the formats of the converter table."""

import hashlib
import time
from dataclasses import replace
from functools import partial
from urllib.parse import quote

from docmcp_lab.core.records import Page, Problem
from docmcp_lab.sources.conversion.batch import BatchConverter
from docmcp_lab.sources.conversion.cache import ConversionCache
from docmcp_lab.sources.conversion.context import DocumentInput, SetContext
from docmcp_lab.sources.conversion.converters import (
    CONVERTERS,
    DATA_SUFFIXES,
    HTML_SUFFIXES,
    describe_unsupported_format,
)
from docmcp_lab.sources.limits import read_bytes
from docmcp_lab.sources.local import git
from docmcp_lab.sources.local.files import SourceFiles
from docmcp_lab.sources.source import EXCLUDED, Source, SourceContent

# The coarsest timestamp resolution of common file systems. A newer file could change again unnoticed.
TIMESTAMP_RESOLUTION_NS = 2_000_000_000
# A larger JSON, YAML or XML file is data, and is not read unless it is a root.
MAX_DATA_FILE_BYTES = 30_000_000


def read_directory(
    source: Source, files: SourceFiles, cache: ConversionCache, base_url: str = ""
) -> SourceContent:
    """With a `base_url`, a page's URL is that prefix and the name of its file."""
    content = SourceContent(metadata=files.read_metadata(), problems=files.problems)
    reader = _DirectoryReader(source, files, cache)
    context = SetContext(reader.select_documents(content.problems), cache, reader.find_file)
    repository = git.find_repository(files.base_directory)
    repository_path = files.base_directory.relative_to(repository).parts if repository else ()

    def finalize_page(document: DocumentInput, page: Page) -> Page:
        aliases = ("/".join((*repository_path, page.path)),) if repository_path else ()
        url = base_url + quote(document.name, errors="replace") if base_url else page.url
        return replace(page, url=url, aliases=(*page.aliases, *aliases))

    converter = BatchConverter(source, context, content, finalize_page, (repository_path, base_url))
    content.pages = converter.iterate_pages()
    return content


def list_documents(files: SourceFiles) -> list[str]:
    """List the files that have a converter, except JSON, YAML and XML files."""
    return [
        name
        for name, suffix in files.document_suffixes.items()
        if suffix in CONVERTERS and suffix not in DATA_SUFFIXES
    ]


def _is_llms_file(name: str) -> bool:
    return name.lower().endswith(("llms.txt", "llms-full.txt"))


class _DirectoryReader:
    def __init__(self, source: Source, files: SourceFiles, cache: ConversionCache) -> None:
        self._source, self._files, self._cache = source, files, cache
        self._digests: dict[str, str] = {}
        cache.load("file", files.locations_by_name)

    def select_documents(self, problems: list[Problem]) -> list[DocumentInput]:
        """List the files to convert, and add the other documents to `problems`."""
        suffixes = self._files.document_suffixes
        root_names = self._files.root_names
        names = list_documents(self._files) or [name for name in suffixes if name in root_names]
        only_name = names[0] if len(names) == 1 else None
        is_built_site = any(suffix in HTML_SUFFIXES for suffix in suffixes.values())
        documents = []
        for name, suffix in suffixes.items():
            is_data = suffix in DATA_SUFFIXES and name not in root_names
            # The patterns of a set with one file apply to the pages inside it.
            if name != only_name and not self._source.matches_patterns(name):
                problems += [] if is_data else [Problem("skipped", name, EXCLUDED)]
            elif suffix not in CONVERTERS:
                problems.append(Problem("skipped", name, describe_unsupported_format(suffix)))
            elif is_built_site and _is_llms_file(name) and name not in root_names:
                problems.append(Problem("skipped", name, "it repeats the pages beside it"))
            elif not is_data or self._get_size(name) <= MAX_DATA_FILE_BYTES:
                documents.append(self._build_input(name, suffix, name == only_name, name in root_names))
        return documents

    def find_file(self, name: str) -> DocumentInput | None:
        """Find a file that a document includes. An excluded file is never found."""
        # A named llms-full.txt needs the page titles in the llms.txt beside it.
        if name.endswith("llms.txt") and name.replace("llms.txt", "llms-full.txt") in self._files.root_names:
            return self._build_input(name)
        is_available = name in self._files.locations_by_name and self._source.matches_patterns(name)
        return self._build_input(name) if is_available else None

    def _build_input(
        self, name: str, suffix: str = "", is_only: bool = False, is_root: bool = False
    ) -> DocumentInput:
        get_digest, read_file = partial(self._get_digest, name), partial(self._read_file, name)
        return DocumentInput(name, suffix, get_digest, read_file, "", (), is_only, is_root)

    def _get_size(self, name: str) -> int:
        try:
            return self._files.get_stat(name).st_size
        except OSError:
            return 0

    def _get_digest(self, name: str) -> str:
        """Hash the file's content, unless its size and timestamps match those of a cached hash."""
        if name not in self._digests:
            try:
                stat = self._files.get_stat(name)
            except OSError:
                # Reading raises the error that names the cause.
                return _hash_bytes(read_bytes(self._files.get_path(name)))
            signature = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"
            if (digest := self._cache.get("file", name, signature)) is None:
                is_settled = (
                    time.time_ns() - max(stat.st_mtime_ns, stat.st_ctime_ns) > TIMESTAMP_RESOLUTION_NS
                )
                digest = _hash_bytes(read_bytes(self._files.get_path(name)))
                if is_settled:
                    self._cache.put("file", name, signature, digest)
            self._digests[name] = digest
        return self._digests[name]

    def _read_file(self, name: str) -> bytes:
        data = read_bytes(self._files.get_path(name))
        if _hash_bytes(data) != self._get_digest(name):
            # The file changed during this sync, so results would be cached under the wrong digest.
            self._cache.is_discarded = True
        return data


def _hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
