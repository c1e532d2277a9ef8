"""Pages found on sites that are not indexed, kept for a day in a lab of their own."""

import os
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from docmcp_lab.core.errors import ModelError, SourceError, StageError
from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.records import DocSet, Page, SetMetadata
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.hits import Hits
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.query import Query
from docmcp_lab.retrieval.stages.retrievers.bm25 import bm25
from docmcp_lab.serving.searcher import Searcher

DIRECTORY_NAME = "discovered"
RETENTION_SECONDS = 24 * 3600
MAX_SITES = 20
# A site that outgrows either limit starts again from its latest crawl.
MAX_SITE_CHARACTERS = 5_000_000
MAX_SITE_CRAWLS = 100
# A model takes too long over more new text than this for a client to wait.
MAX_EMBEDDED_CHARACTERS = 500_000
MAX_HITS = 8
SNIPPET_TOKENS = 500


@dataclass(frozen=True)
class Findings:
    hits: Hits
    pages: int
    cached: bool
    read_at: str
    notes: tuple[str, ...]


class DiscoveryCache:
    """Each start URL is one set, whose `source` records the crawls that filled it."""

    def __init__(self, searcher: Searcher) -> None:
        self._searcher = searcher
        settings = replace(searcher.settings, lab=self._choose_directory())
        self._engine = Engine(settings, models=searcher.engine.models)
        self._store = self._engine.store

    def lookup(self, name: str) -> Page | None:
        """The page with this URL or id. A bare path means nothing here, as any site may have it."""
        name = name[:2000].encode(errors="replace").decode()
        with self._store.begin_read():
            for site in self._list_current_sites():
                if name.startswith(("http://", "https://", f"{site.name}/")):
                    for page_id in self._store.find_page_ids(name, [site.name]):
                        return self._store.get_page(page_id)
        return None

    def search(
        self, url: str, query: str, max_pages: int, on_progress: Callable[[int, int], None]
    ) -> Findings:
        """Crawl, unless this query's pages or the whole site are cached, and rank all that is known of it."""
        settings, url = self._searcher.settings, url.strip()
        settings.variables.activate()
        # Pages read under other permissions do not count.
        key = compute_digest(url, settings.discovery_hosts, settings.discovery_crawler)[:8]
        host = re.sub(r"[^a-z0-9.-]+", "-", url.lower().partition("://")[2].partition("/")[0])[:60]
        name, crawl = f"{host}-{key}", compute_digest(Query(query).text.casefold().split())
        # Ranking is done as the writer, so that no site is evicted meanwhile.
        with self._store.begin_write():
            site = self._get_site(name)
            if site and (site.source["whole"] or site.source["crawls"].get(crawl, 0) >= max_pages):
                return self._rank_pages(site, query, cached=True)
        from docmcp_lab.sources.web.discover import discover_pages

        content = discover_pages(
            url,
            query,
            max_pages=max_pages,
            allowed_hosts=settings.discovery_hosts,
            crawler=settings.discovery_crawler,
            firecrawl_url=settings.firecrawl_url,
            on_progress=on_progress,
        )
        pages, remaining_characters = [], MAX_SITE_CHARACTERS
        for page in content.pages:
            if len(page.markdown) <= remaining_characters:
                pages.append(page)
                remaining_characters -= len(page.markdown)
        if not pages:
            reasons = "".join(
                f" {problem.path or 'The crawl'}: {problem.reason}." for problem in content.problems[:3]
            )
            raise SourceError(f"Found no pages under {url}.{reasons} Try the docs' front page.")
        failed = [problem for problem in content.problems if problem.kind == "failed"]
        is_complete = len(pages) < max_pages and all(
            problem.kind == "skipped" for problem in content.problems
        )
        with self._store.begin_write():
            site = self._save_pages(name, pages, {"crawls": {crawl: max_pages}, "whole": is_complete})
            findings = self._rank_pages(site, query, cached=False)
        self._engine.delete_stale_indexes()
        if failed:
            note = (
                f"Pages that could not be read: {len(failed)}, such as {failed[0].path}: {failed[0].reason}."
            )
            return replace(findings, notes=(*findings.notes, note))
        return findings

    def _choose_directory(self) -> Path:
        """An export is never written to, and may run where there is no home directory either."""
        from platformdirs import user_cache_path

        lab = self._searcher.settings.lab
        directory = (
            user_cache_path("docmcp-lab") / DIRECTORY_NAME / compute_digest(str(lab))
            if self._searcher.frozen
            else lab / DIRECTORY_NAME
        )
        with suppress(OSError):
            if os.access(next(path for path in (directory, *directory.parents) if path.exists()), os.W_OK):
                return directory
        self._temporary = tempfile.TemporaryDirectory(prefix="docmcp-", ignore_cleanup_errors=True)
        return Path(self._temporary.name)

    def _list_current_sites(self) -> list[DocSet]:
        """The sites that have not expired, the latest crawled first."""
        sites = [
            site for site in self._store.list_sets() if time.time() - site.source["first"] < RETENTION_SECONDS
        ]
        return sorted(sites, key=lambda site: -site.source["last"])

    def _get_site(self, name: str) -> DocSet | None:
        return next((site for site in self._list_current_sites() if site.name == name), None)

    def _save_pages(self, name: str, pages: list[Page], record: dict[str, Any]) -> DocSet:
        retained_sites = [site for site in self._list_current_sites() if site.name != name][: MAX_SITES - 1]
        previous, added_characters = self._get_site(name), sum(len(page.markdown) for page in pages)
        record = record | {"first": time.time(), "last": time.time(), "by_keywords": False}
        if (
            previous
            and previous.characters + added_characters <= MAX_SITE_CHARACTERS
            and len(previous.source["crawls"]) < MAX_SITE_CRAWLS
        ):
            retained_sites.append(previous)
            record |= {key: previous.source[key] for key in ("first", "by_keywords")}
            record["crawls"] = previous.source["crawls"] | record["crawls"]
        record["by_keywords"] |= added_characters > MAX_EMBEDDED_CHARACTERS
        for stale_name in {site.name for site in self._store.list_sets()} - {
            site.name for site in retained_sites
        }:
            self._store.delete_set(stale_name)
            # The empty owner holds the answers of rerankers and LLMs.
            self._engine.cache.delete_by_owner([stale_name, ""])
        for page in pages:
            self._store.put_page(name, page)
        self._store.put_set(name, about=SetMetadata(), source=record)
        return next(site for site in self._store.list_sets() if site.name == name)

    def _get_pinned_pipeline(self) -> Pipeline:
        """Pinned to the models that the server already has, so that no site causes a download."""
        pipeline = self._searcher.get_pipeline()
        return (
            self._searcher.engine.get_retriever(pipeline).pipeline
            if self._searcher.store.list_sets()
            else pipeline
        )

    def _rank_pages(self, site: DocSet, query: str, *, cached: bool) -> Findings:
        search = partial(
            self._engine.search, Query(query), limit=MAX_HITS, sets=site.name, max_tokens=SNIPPET_TOKENS
        )
        pipeline = self._get_pinned_pipeline()
        judges = [stage for stage in pipeline.walk() if stage.traits.selects_by_llm]
        notes = ["Ranked by keywords, because the pages are long."] if site.source["by_keywords"] else []
        # A search service does not hold these pages.
        if notes or any(stage.traits.needs_service and not stage.inputs for stage in pipeline.walk()):
            pipeline = replace(judges[-1], inputs=(bm25(),)) if judges else bm25()
        try:
            hits = search(pipeline=pipeline)
            notes += ["An LLM chose among them."] if judges and not hits.fallbacks else []
        except (ModelError, StageError) as error:
            hits, notes = search(pipeline=bm25(), fallback_reason=str(error)), []
        read_at = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(site.source["first"]))
        return Findings(hits, site.pages, cached, read_at, (*notes, *hits.notes))
