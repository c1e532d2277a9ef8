"""Writes the content of one set to the store."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.progress import track_progress
from docmcp_lab.core.records import DocSet, Page, Problem
from docmcp_lab.core.storage.store import Store, compute_page_digest
from docmcp_lab.core.storage.trust import Trust
from docmcp_lab.sources import page_loss
from docmcp_lab.sources.conversion.text_loss import find_lossy_pages
from docmcp_lab.sources.metadata import complete_metadata, compute_content_version, get_previous_version
from docmcp_lab.sources.pages import filter_pages, sanitize_text
from docmcp_lab.sources.report import SyncReport
from docmcp_lab.sources.source import Source, SourceContent
from docmcp_lab.sources.toc import complete_toc

type PageCallback = Callable[[Page], None]


class SetUpdate:
    """One sync of one set. It must run in a write transaction, which an error rolls back."""

    def __init__(
        self,
        store: Store,
        name: str,
        source: Source,
        content: SourceContent,
        old_digests: Mapping[str, str],
        on_write: PageCallback,
        *,
        force: bool,
    ) -> None:
        self._store, self._name, self._source, self._content = store, name, source, content
        self._on_write, self._force = on_write, force
        self._old_set = find_set(store, name)
        self._old_digests = old_digests
        old_source = self._old_set and Source.from_data(self._old_set.source, store.directory)
        self._replaced_source = old_source if old_source and not source.has_same_origin(old_source) else None
        self._problems: list[Problem] = []
        self._titles: dict[str, str] = {}
        self._languages: Counter[str] = Counter()
        self._deprioritized_count = 0
        self._written_paths: dict[str, None] = {}
        # The old and the new version of each page whose text was emptied or mostly replaced.
        self._replacements: list[tuple[Page, Page]] = []

    def apply(self) -> SyncReport:
        self._write_pages()
        if self._source.url and not self._force and not self._replaced_source:
            self._undo_outage()
        read_count = len(self._titles)
        removed_paths = self._find_removed_paths()
        if not self._titles and not (self._force and self._old_set and not self._replaced_source):
            raise SourceError(self._describe_empty_source())
        if not self._force:
            self._check_loss(removed_paths, read_count)
        for path in removed_paths:
            self._store.delete_page(self._name, path)
        version, previous_version = self._write_set()
        return SyncReport(
            name=self._name,
            pages=len(self._titles),
            added=tuple(path for path in self._written_paths if path not in self._old_digests),
            changed=tuple(path for path in self._written_paths if path in self._old_digests),
            removed=tuple(removed_paths),
            unchanged=read_count - len(self._written_paths),
            deprioritized=self._deprioritized_count,
            failed=self._get_problems("failed"),
            skipped=self._get_problems("skipped"),
            incomplete=self._get_problems("incomplete"),
            version=version,
            previous_version=previous_version,
            environment=self._source.environment,
        )

    def _get_page(self, path: str) -> Page:
        page = self._store.get_page(f"{self._name}/{path}")
        assert page is not None
        return page

    def _get_problems(self, kind: str) -> tuple[Problem, ...]:
        return tuple(problem for problem in self._problems if problem.kind == kind)

    def _write_pages(self) -> None:
        content, problems = self._content, list[Problem]()
        noindex_pages = []
        for page in track_progress(filter_pages(content, self._source, problems), f"Reading {self._name}"):
            self._titles[page.path] = page.title
            self._languages[page.language] += 1
            if page.path in content.page_info and content.page_info[page.path].is_noindex:
                noindex_pages.append(page)
            else:
                self._write_page(page)
        # Sites mark every page of an old version noindex, so the mark counts only on a minority.
        is_minority = len(noindex_pages) < len(self._titles) / 2
        for page in noindex_pages:
            if page.path in content.unchanged_paths and page.deprioritized != is_minority:
                content.unchanged_paths.remove(page.path)
                self._write_page(replace(self._get_page(page.path), deprioritized=is_minority))
            else:
                self._write_page(replace(page, deprioritized=is_minority))
        self._problems = [
            Problem(
                problem.kind,
                sanitize_text(problem.path, self._source),
                sanitize_text(problem.reason, self._source),
            )
            for problem in (*content.problems, *problems, *find_lossy_pages(content.page_info))
        ]

    def _write_page(self, page: Page) -> None:
        self._deprioritized_count += page.deprioritized
        if page.path in self._content.unchanged_paths:
            return
        if (old_digest := self._old_digests.get(page.path)) == compute_page_digest(page):
            return
        if old_digest and not self._force:
            old_page = self._get_page(page.path)
            if self._replaced_source:
                is_replaced = not page_loss.is_same_page(old_page, page)
            else:
                is_replaced = page_loss.is_rewritten(old_page, page)
            if is_replaced:
                self._replacements.append((old_page, page))
        self._store.put_page(self._name, page)
        self._written_paths[page.path] = None
        self._on_write(page)

    def _undo_outage(self) -> None:
        """Restore the pages for which a website served a maintenance, challenge or sign-in page."""
        from docmcp_lab.sources.web.outage import detect_outage

        missing_paths = [path for path in self._old_digests if path not in self._titles]
        outage = detect_outage(self._replacements, missing_paths, self._content)
        if not outage.reasons:
            return
        for old_page, _ in self._replacements:
            if old_page.path in outage.reasons:
                self._store.put_page(self._name, old_page)
        for path in list(self._written_paths):
            is_new_error_page = path not in self._old_digests and outage.is_error_page(self._get_page(path))
            if is_new_error_page:
                self._store.delete_page(self._name, path)
            if is_new_error_page or path in outage.reasons:
                del self._written_paths[path], self._titles[path]
        self._problems = [problem for problem in self._problems if problem.path not in outage.reasons]
        self._problems += [Problem("failed", path, reason) for path, reason in outage.reasons.items()]
        self._problems.append(Problem("incomplete", "", "the links of the failed pages were not followed"))

    def _find_removed_paths(self) -> list[str]:
        """List the stored pages that are gone. Those that may still exist are added to the titles."""
        failed_paths = {problem.path for problem in self._get_problems("failed")}
        skipped_paths = {problem.path for problem in self._get_problems("skipped")}
        is_incomplete = bool(self._get_problems("incomplete"))
        removed_paths = []
        for path in self._old_digests:
            if path in self._titles:
                continue
            # The pages of a multi-page file are stored below its name. A web page's children are separate.
            parents = {
                str(parent) for parent in PurePosixPath(path).parents if parent.suffix or not self._source.url
            }
            has_failed = path in failed_paths or not failed_paths.isdisjoint(parents)
            may_exist = has_failed or (is_incomplete and path not in skipped_paths)
            if may_exist and not self._replaced_source and self._source.matches_patterns(path):
                self._titles[path] = self._get_page(path).title
            else:
                removed_paths.append(path)
        return removed_paths

    def _check_loss(self, removed_paths: list[str], read_count: int) -> None:
        failures = [problem for problem in self._get_problems("failed") if problem.path in self._old_digests]
        if self._source.url and len(failures) > read_count:
            raise SourceError(page_loss.describe_outage(self._name, failures))
        is_new_version = self._old_set and self._old_set.about.version != self._content.metadata.version
        if self._source.package and is_new_version and not self._replaced_source:
            return  # A major release may remove most of a package's API.
        # Pages that the user excludes are not a loss, unless the patterns were written for another source.
        lost_paths = [
            path for path in removed_paths if self._replaced_source or self._source.matches_patterns(path)
        ]
        overwritten_paths = [
            old_page.path
            for old_page, new_page in self._replacements
            if self._replaced_source or not new_page.markdown.strip()
        ]
        total = len(self._old_digests)
        is_strict = bool(self._replaced_source)
        if not page_loss.is_large_loss(len(lost_paths + overwritten_paths), total, is_strict=is_strict):
            return
        moved_paths = page_loss.find_moved_paths(
            map(self._get_page, lost_paths), map(self._get_page, self._written_paths)
        )
        lost_paths = [path for path in lost_paths if path not in moved_paths] + overwritten_paths
        if page_loss.is_large_loss(len(lost_paths), total, is_strict=is_strict):
            raise SourceError(page_loss.describe_loss(self._name, lost_paths, total, self._replaced_source))

    def _write_set(self) -> tuple[str, str]:
        """Return the version, and the previous one if this sync changed it. Content hashes are omitted."""
        toc = complete_toc(self._content.toc, self._titles)
        metadata = complete_metadata(self._content.metadata, self._source, self._name, toc, self._languages)
        version = metadata.version
        if not version:
            metadata = replace(metadata, version=compute_content_version(self._store.get_digests(self._name)))
        previous_version = get_previous_version(self._old_set, self._old_digests, version)
        source_data = self._source.to_data(self._store.directory) | {"previous_version": previous_version}
        Trust(self._store.directory).approve("source", source_data)
        self._store.put_set(self._name, about=metadata, source=source_data, toc=toc, problems=self._problems)
        is_new_version = self._old_set and self._old_set.about.version != version
        return version, previous_version if is_new_version else ""

    def _describe_empty_source(self) -> str:
        problems = self._problems
        message = sanitize_text(f"Found no pages in {', '.join(self._source.locations)}.", self._source)
        if problems:
            examples = [f"{problem.path}: {problem.reason}".removeprefix(": ") for problem in problems[:3]]
            examples += [f"and {len(problems) - 3:,} more"] if problems[3:] else []
            message += f" Left out: {'; '.join(examples)}."
        else:
            message += " Point at Markdown, MDX, reStructuredText, text, HTML, notebook or DITA files."
        if self._old_digests and not self._replaced_source:
            message += " To remove the set's remaining pages, repeat with force=True (--force)."
        return message


def find_set(store: Store, name: str) -> DocSet | None:
    return next((doc_set for doc_set in store.list_sets() if doc_set.name == name), None)
