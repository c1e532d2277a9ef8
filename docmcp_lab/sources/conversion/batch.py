"""Converts the documents of one set, except those whose inputs and stored pages are unchanged."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from itertools import tee
from typing import Any

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.records import Page, Problem, SetMetadata, TocEntry, convert_lists_to_tuples
from docmcp_lab.core.storage.store import compute_page_digest
from docmcp_lab.sources.conversion.context import DocumentInput, RecordingContext, SetContext
from docmcp_lab.sources.conversion.converters import DATA_SUFFIXES, HTML_SUFFIXES, load_converter
from docmcp_lab.sources.conversion.document import Document
from docmcp_lab.sources.conversion.html_batches import convert_html_documents
from docmcp_lab.sources.limits import BinaryFileError
from docmcp_lab.sources.pages import normalize_page
from docmcp_lab.sources.source import PageInfo, Source, SourceContent

_NO_INFO = PageInfo()


class BatchConverter:
    """`iterate_pages` adds its problems, page info and metadata to `content`.

    `finalize_page` adds the fields that depend on a document's location. `settings` is JSON data that changes
    whenever the behaviour of `finalize_page` does.
    """

    def __init__(
        self,
        source: Source,
        context: SetContext,
        content: SourceContent,
        finalize_page: Callable[[DocumentInput, Page], Page],
        settings: object = None,
    ) -> None:
        self._source, self._context, self._content = source, context, content
        self._finalize_page, self._cache = finalize_page, context.cache
        self._settings_digest = compute_digest(
            [getattr(source, option) for option in Source.list_options()], source.query_credentials, settings
        )

    def iterate_pages(self) -> Iterator[Page]:
        self._cache.load("pages", {document.name for document in self._context.documents})
        lookups, upcoming = tee(map(self._look_up_document, self._context.documents))
        changed_documents = (document for document, _, _, pages in upcoming if pages is None)
        html_results = convert_html_documents(
            (document for document in changed_documents if document.suffix in HTML_SUFFIXES), self._context
        )
        for document, input_digest, record, pages in lookups:
            if pages is None:
                result = next(html_results) if document.suffix in HTML_SUFFIXES else None
                try:
                    pages, record = self._convert_document(document, result)
                except SourceError as error:
                    self._add_failure(document, error)
                    continue
                self._cache.put("pages", document.name, input_digest, record)
                self._add_page_info(record)
            if record:
                self._add_record(record)
            yield from pages
        self._cache.save()

    def _look_up_document(self, document: DocumentInput) -> tuple[DocumentInput, str, Any, list[Page] | None]:
        """The document with its input digest, its cached record, and its pages if they are unchanged."""
        try:
            digest = document.get_digest()
        except SourceError:  # Converting it reports the error.
            return document, "", None, None
        input_digest = (
            f"{self._settings_digest} {digest} {document.suffix} "
            f"{document.is_only} {document.is_root} {document.url} {document.aliases}"
        )
        record = self._cache.get("pages", document.name, input_digest)
        if not record or (stubs := self._load_unchanged_pages(record)) is None:
            return document, input_digest, None, None
        self._add_page_info(record)
        # The lookups of a whole set may be buffered, so a record is kept only if `_add_record` needs it.
        return document, "", record if record["problems"] or "metadata" in record else None, stubs

    def _load_unchanged_pages(self, record: dict[str, Any]) -> list[Page] | None:
        """Return a stub for each page, or None if a dependency or a stored page differs from `record`."""
        if not self._context.is_current(record["dependencies"]):
            return None
        stubs = []
        for path, title, language, digests, _ in record["pages"]:
            stored_digest = self._cache.stored_digests.get(path)
            if stored_digest not in digests:
                return None
            stubs.append(Page(path, title, "", language=language, deprioritized=digests[stored_digest]))
        self._content.unchanged_paths.update([stub.path for stub in stubs])
        return stubs

    def _convert_document(
        self, document: DocumentInput, html_result: SourceContent | None
    ) -> tuple[list[Page], dict[str, Any]]:
        context = RecordingContext(self._context)
        if html_result:
            context.get_template()  # Records the dependency.
        result = html_result or _run_converter(document, context)
        pages, summaries = [], []
        for raw_page in result.pages:
            page = replace(raw_page, path=_get_stored_path(document, raw_page.path))
            page = normalize_page(self._finalize_page(document, page), self._source)
            info = result.page_info.get(raw_page.path, _NO_INFO)
            info = replace(info, is_noindex=False) if page.deprioritized else info
            # The sync may deprioritize a noindex page, depending on the other pages.
            variants = [page, replace(page, deprioritized=True)] if info.is_noindex else [page]
            digests = {compute_page_digest(variant): variant.deprioritized for variant in variants}
            info_fields = {name: value for name, value in asdict(info).items() if value}
            summaries.append((page.path, page.title, page.language, digests, info_fields))
            pages.append(page)
        if len({page.path for page in pages}) < len(pages):
            # The sync renames pages that share a path, so no stored digest can validate them.
            summaries.append(("", "", "", {}, {}))
        problems = [
            (problem.kind, _get_stored_path(document, problem.path or document.name), problem.reason)
            for problem in result.problems
        ]
        record: dict[str, Any] = {
            "dependencies": context.dependencies,
            "pages": summaries,
            "problems": problems,
        }
        if document.is_only:
            record |= {"metadata": asdict(result.metadata), "toc": list(map(asdict, result.toc))}
        return pages, record

    def _add_page_info(self, record: dict[str, Any]) -> None:
        for path, _, _, _, info_fields in record["pages"]:
            if info_fields:
                self._content.page_info[path] = PageInfo(**info_fields)

    def _add_record(self, record: dict[str, Any]) -> None:
        content = self._content
        content.problems += [Problem(*problem) for problem in record["problems"]]
        if "metadata" in record:
            metadata = SetMetadata(**convert_lists_to_tuples(record["metadata"]))
            content.metadata = replace(
                metadata,
                title=metadata.title or content.metadata.title,
                version=metadata.version or content.metadata.version,
            )
            content.toc = list(map(TocEntry.from_data, record["toc"]))

    def _add_failure(self, document: DocumentInput, error: SourceError) -> None:
        is_binary = isinstance(error, BinaryFileError)
        self._content.problems.append(
            Problem("skipped" if is_binary else "failed", document.name, str(error))
        )


def _run_converter(document: DocumentInput, context: RecordingContext) -> SourceContent:
    loaded_document = Document(document.name, document.read_bytes(), document.url, context)
    result = load_converter(document.suffix)(loaded_document)
    if document.is_root and document.suffix in DATA_SUFFIXES and not (result.pages or result.problems):
        return load_converter(".txt")(loaded_document)
    return result


def _get_stored_path(document: DocumentInput, path: str) -> str:
    return path if document.is_only or path == document.name else f"{document.name}/{path}"
