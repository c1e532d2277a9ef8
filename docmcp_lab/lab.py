"""The Python API: add documentation, compare retrievers on it, export the winner."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.records import DocSet, Page, TocEntry
from docmcp_lab.core.settings import Settings
from docmcp_lab.core.storage.files import get_directory_size
from docmcp_lab.core.storage.lookup import find_page
from docmcp_lab.indexing.approval import TrustReview
from docmcp_lab.indexing.status import Status, list_sync_warnings
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.hits import Hits
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.query import Filters, Query
from docmcp_lab.retrieval.search_engine import Sets
from docmcp_lab.sources.credentials import remove_source_credentials

if TYPE_CHECKING:
    from pandas import DataFrame

    from docmcp_lab.core.cluster import Cluster
    from docmcp_lab.deploy.export import Export
    from docmcp_lab.evaluation.compare import Systems
    from docmcp_lab.evaluation.diagnosis.record import Diagnosis
    from docmcp_lab.evaluation.diagnosis.side_by_side import SideBySide
    from docmcp_lab.evaluation.fine_tuning import FineTuned
    from docmcp_lab.evaluation.labelling.panel import Panel
    from docmcp_lab.evaluation.labelling.pool import Pipelines
    from docmcp_lab.evaluation.labelling.session import Queries
    from docmcp_lab.evaluation.labelling.synthetic import SyntheticQuerySet
    from docmcp_lab.evaluation.queries.query_set import LabelledQuery, QuerySet
    from docmcp_lab.evaluation.report.report import Report
    from docmcp_lab.evaluation.tuning.result import Tuning
    from docmcp_lab.evaluation.tuning.space import Grid, Space
    from docmcp_lab.indexing.audit import Audit
    from docmcp_lab.indexing.projects.update import ProjectReport
    from docmcp_lab.indexing.publish import SyncReports
    from docmcp_lab.retrieval.models.endpoint import Endpoint
    from docmcp_lab.retrieval.text.chunkers import Chunker


class Lab:
    """A directory of documentation sets and their indexes: `$DOCMCP_LAB`, or else `./.docmcp`, by default.

    `device` is "auto", "cpu" or "cuda", `batch_size` the texts per batch on a GPU, and `models` the directory
    of compiled models. Wherever a method takes `set`, it is one set's name or several; the default is all.
    """

    def __init__(
        self,
        folder: str | Path | None = None,
        *,
        device: str | None = None,
        batch_size: int | None = None,
        models: str | Path | None = None,
    ) -> None:
        self._arguments: dict[str, Any] = {"device": device, "batch_size": batch_size, "models": models}
        self._engine = Engine(Settings.load(folder, **self._arguments))

    @property
    def engine(self) -> Engine:
        """Using a lab makes its `.env` the one from which this thread reads keys."""
        self._engine.settings.variables.activate()
        return self._engine

    def __repr__(self) -> str:
        return f"Lab({str(self.engine.settings.lab)!r})"

    def add(
        self,
        name: str,
        source: str | Path | Sequence[str | Path],
        *,
        include: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] | None = None,
        deprioritize: str | Sequence[str] | None = None,
        environment: str | Path | Sequence[str | Path] | None = None,
        skip_titles: str | Sequence[str] | None = None,
        version: str | None = None,
        language: str | None = None,
        ditaval: str | Path | None = None,
        crawler: str | None = None,
        firecrawl_url: str | None = None,
        max_pages: int | None = None,
        header_env: str | None = None,
        force: bool = False,
        cluster: Cluster = None,
    ) -> SyncReports:
        """Read directories and files, a URL, "git+URL@REF", "pkg:NAME" or "npm:NAME" as the set `name`.

        `include` and `exclude` are .gitignore patterns for page paths; `skip_titles` are title prefixes to
        leave out. `version` and `language` override the source's own. `ditaval` filters a DITA map.
        Default searches skip the paths that match `deprioritize`. `environment` is the directory in which a
        package is installed, if it is not the current project's.
        For a website: `crawler` is "builtin" or "firecrawl" (self-hosted at `firecrawl_url`), `max_pages`
        limits the crawl, and `header_env` names the variable that holds "Header: value".
        An existing set keeps the options that are not given. `force` lets unrelated pages replace it.
        `cluster`, a Dask client or scheduler address, does the embedding.
        """
        from docmcp_lab.indexing.publish import publish_sources
        from docmcp_lab.sources.sync import make_updated_source

        if "/" in str(name) or str(name).startswith(("pkg:", "npm:")):
            raise InputError(
                f"{name!r} cannot name a set. Give a short name first, such as manual, and then the source."
            )
        parsed_source = make_updated_source(
            self.engine.store,
            name,
            source,
            force=force,
            include=include,
            exclude=exclude,
            deprioritize=deprioritize,
            environment=environment,
            skip_titles=skip_titles,
            version=version,
            language=language,
            ditaval=ditaval,
            crawler=crawler,
            firecrawl_url=firecrawl_url,
            max_pages=max_pages,
            header_env=header_env,
        )
        return publish_sources(self.engine, {name: parsed_source}, force=force, cluster=cluster)

    def add_project(
        self, directory: str | Path = ".", *, fetch: bool = False, environment: str | Path | None = None
    ) -> ProjectReport:
        """Index a project's README, docs and agent notes, and each direct dependency as it is installed.

        `fetch` also downloads each dependency's manual from its git repository. `environment` is the Python
        environment's directory, if it is neither in the project nor activated. `sync` follows later changes.
        """
        from docmcp_lab.deploy.agent_instructions import refresh_blocks
        from docmcp_lab.indexing.projects.update import add_project

        report = add_project(self.engine, directory, fetch=fetch, environment=environment)
        refresh_blocks(self.engine, report.sets)
        return report

    def sync(self, set: Sets = None, *, force: bool = False, cluster: Cluster = None) -> SyncReports:
        """Index what changed in the sources. `force` rebuilds the indexes and accepts losing many pages."""
        from docmcp_lab.deploy.agent_instructions import refresh_blocks
        from docmcp_lab.indexing.projects.update import sync_lab
        from docmcp_lab.indexing.publish import sync_stored_sources

        if set:
            reports = sync_stored_sources(self.engine, set, force=force, cluster=cluster)
        else:
            reports = sync_lab(self.engine, force=force, cluster=cluster)
        refresh_blocks(self.engine, reports)
        return reports

    def remove(self, name: str) -> None:
        """Delete a set and free its space."""
        from docmcp_lab.indexing.publish import remove_set

        remove_set(self.engine.settings, name, self.engine)

    def search(
        self,
        query: str,
        limit: int = 10,
        *,
        also: Sequence[str] = (),
        pipeline: Pipeline | None = None,
        set: Sets = None,
        path: str | Sequence[str] = "",
        lang: str = "",
        include_deprioritized: bool = False,
        max_tokens: int | None = None,
    ) -> Hits:
        """The best `limit` pages for `query`, one hit per page, ranked by `pipeline` or else the lab's.

        `also` are up to four further phrasings, such as keywords and a guessed sentence of the answer.
        `path` keeps the pages in this directory, or else with this prefix, and `lang` pages in this language.
        `include_deprioritized` adds pages marked as outdated. `max_tokens` bounds the reply, as in MCP.
        """
        filtered_query = Query(
            query,
            (also,) if isinstance(also, str) else tuple(also or ()),
            Filters(path if isinstance(path, str) else tuple(path), lang, include_deprioritized),
        )
        return self.engine.search(
            filtered_query, limit=limit, pipeline=_unwrap_pipeline(pipeline), sets=set, max_tokens=max_tokens
        )

    def search_batch(
        self,
        queries: Iterable[str | LabelledQuery] | str | Path,
        limit: int = 10,
        *,
        pipeline: Pipeline | None = None,
        set: Sets = None,
        path: str | tuple[str, ...] = "",
        lang: str = "",
        include_deprioritized: bool = False,
    ) -> DataFrame:
        """A row for each hit of each query. `queries` is a list of texts, a query set or its path."""
        from docmcp_lab.evaluation.diagnosis.batch_search import search_batch

        queries = self.queries(queries) if isinstance(queries, str | PathLike) else queries
        filters = Filters(path, lang, include_deprioritized)
        return search_batch(self.engine, queries, limit, _unwrap_pipeline(pipeline), set, filters)

    def read(self, page: str, *, set: Sets = None) -> str:
        """The Markdown of the page with this id, path or URL."""
        return find_page(self.engine.store, page, set).markdown

    def pages(self, set: Sets = None) -> list[Page]:
        """Every stored page, in order of id."""
        store = self.engine.store
        with store.begin_read():
            return list(store.iter_pages(store.resolve_scope(set))) if set or store.list_sets() else []

    def sets(self) -> list[DocSet]:
        """Every set, with its metadata, source and size."""
        return list(map(remove_source_credentials, self.engine.store.list_sets()))

    def toc(self, set: str) -> list[TocEntry]:
        """The table of contents of one set."""
        return self.engine.store.get_toc(set)

    def mine_queries(self, n: int = 200, *, set: Sets = None, seed: int = 0) -> SyntheticQuerySet:
        """Up to `n` labelled queries from link text and question headings. No LLM is used."""
        from docmcp_lab.evaluation.labelling.mining import mine_queries

        return mine_queries(self.engine, n, sets=set, seed=seed)

    def generate_queries(
        self,
        n: int = 50,
        *,
        llm: str,
        model: str = "",
        key_env: str = "",
        set: Sets = None,
        generator: str = "builtin",
        max_overlap: float = 1.0,
        seed: int = 0,
    ) -> SyntheticQuerySet:
        """Up to `n` labelled queries by `llm`: "gemini", "ollama" or a base URL, which is sent passages.

        `key_env` names the variable that holds its key. `generator` is "builtin" or "ragas". A query whose
        IDF-weighted word overlap with its passage exceeds `max_overlap` is reworded, or else dropped.
        """
        from docmcp_lab.evaluation.labelling.generation import generate_queries
        from docmcp_lab.retrieval.models.endpoint import Endpoint

        return generate_queries(
            self.engine,
            n,
            Endpoint.of(llm, model, key_env),
            sets=set,
            generator=generator,
            max_overlap=max_overlap,
            seed=seed,
        )

    def label(
        self,
        queries: Queries = (),
        path: str | Path | None = None,
        *,
        pipelines: Pipelines = None,
        judge: Pipeline | None = None,
        set: Sets = None,
    ) -> Panel:
        """A notebook panel for writing and judging queries. Each click is saved in `path`.

        `queries` is a query set, a list of texts or a file; `path` defaults to that file, or to
        queries.jsonl. The results of `pipelines` are pooled, and `judge`, an `llm_filter()`, suggests grades.
        """
        from docmcp_lab.evaluation.labelling.panel import Panel
        from docmcp_lab.evaluation.labelling.session import Session

        return Panel(Session(self.engine, queries, path, pipelines=pipelines, judge=judge, sets=set))

    @property
    def pipeline(self) -> Pipeline:
        """What `search`, `serve` and `export` use unless told otherwise. Assign None for the default."""
        return self.engine.pipeline

    @pipeline.setter
    def pipeline(self, pipeline: Pipeline | None) -> None:
        self.engine.set_pipeline(_unwrap_pipeline(pipeline))

    def queries(self, source: str | Path | QuerySet) -> QuerySet:
        """Read a query set: a JSONL, CSV or XLSX file, or a BEIR or TREC directory."""
        from docmcp_lab.evaluation.queries.files import load_queries
        from docmcp_lab.evaluation.queries.query_set import QuerySet

        return load_queries(source) if isinstance(source, str | PathLike) else QuerySet.coerce(source)

    def compare(
        self,
        pipelines: Systems | QuerySet | str | Path | None = None,
        queries: QuerySet | str | Path | None = None,
        *,
        set: Sets = None,
        baseline: str | None = None,
        measure: str | None = None,
        measures: Sequence[str] = (),
        ragas: bool | str | Endpoint = False,
    ) -> Report:
        """Score named pipelines on labelled queries. Given only queries, it compares the baselines.

        `pipelines` may include `mcp_server(...)`, `grep()` and `trec_run(...)`. `baseline` is the first by
        default. `measure`, such as "answer@2000", decides the winner in place of nDCG@10, and `measures` adds
        columns such as "P@5". `ragas` adds context precision and recall: True for no LLM, or "gemini",
        "ollama" or an `Endpoint` for an LLM's too.
        """
        from docmcp_lab.evaluation.compare import compare

        if queries is None and isinstance(pipelines, Mapping | None):
            raise InputError(
                'Comparing needs labelled queries, as in lab.compare(pipelines, "queries.jsonl").'
            )
        arguments: Any = (None, pipelines) if queries is None else (pipelines, queries)
        named_pipelines, query_set = arguments[0], self.queries(arguments[1])
        return compare(
            self.engine,
            named_pipelines,
            query_set,
            sets=set,
            baseline=baseline,
            measure=measure,
            measures=measures,
            ragas=ragas,
        )

    def history(self) -> DataFrame:
        """Every earlier comparison and tuning, with a row for each pipeline. See `reopen`."""
        from docmcp_lab.evaluation.history import load_history

        return load_history(self.engine)

    def reopen(self, run: str | int = -1) -> Report | Tuning:
        """The result of a `run` of `history()`, or of the run at that index: -1 is the latest."""
        from docmcp_lab.evaluation.history import create_pipeline_filter, find_run
        from docmcp_lab.evaluation.report.files import load_report
        from docmcp_lab.evaluation.report.report import Report
        from docmcp_lab.evaluation.tuning.files import load_tuning

        kind, path = find_run(self.engine, run)
        is_loadable = create_pipeline_filter(self.engine, path)
        return load_tuning(path, is_loadable) if kind == "tuning" else load_report(Report, path, is_loadable)

    def export(
        self,
        folder: str | Path,
        pipeline: Pipeline | str | Path | None = None,
        *,
        set: Sets = None,
        queries: Iterable[LabelledQuery | str] | str | Path | None = None,
        tools: str | Collection[str] | None = None,
        name: str | None = None,
        semantic: bool | None = None,
        containers: bool | None = None,
        files: str | Path | Collection[str | Path] | None = None,
        reset: bool = False,
    ) -> Export:
        """Write a stand-alone MCP server, then check through MCP that it ranks `queries` as the lab does.

        `queries` is a query set, its file or a list of texts; by default they are made from the pages.
        `tools` lists the MCP tools, or is "all". `name` is the server's name. `semantic=False` leaves out
        mode="semantic" and its model. `containers` adds Dockerfiles and Compose files. `files` are the data
        files of your stages. An omitted option keeps its value from the earlier export, unless `reset`.
        """
        from docmcp_lab.deploy.export import export_server
        from docmcp_lab.evaluation.queries.files import load_queries

        query_list: Any = load_queries(queries) if isinstance(queries, str | Path) else queries or ()
        labels = {
            Query(query) if isinstance(query, str) else query.search_query: {
                label.page: label.grade for label in getattr(query, "labels", ())
            }
            for query in query_list
        }
        return export_server(
            self.engine,
            Path(folder),
            labels,
            pipeline=_unwrap_pipeline(pipeline),
            sets=set,
            tools=tools,
            name=name,
            semantic=semantic,
            containers=containers,
            files=files,
            reset=reset,
        )

    def tune(
        self,
        queries: QuerySet | str | Path,
        space: Space | None = None,
        *,
        set: Sets = None,
        grid: Grid | None = None,
        trials: int = 30,
        arms: Sequence[Pipeline] = (),
        chunkers: Sequence[Chunker] = (),
        models: Sequence[str] = (),
        rerankers: Sequence[Pipeline] = (),
        baseline: Pipeline | None = None,
        measure: str = "nDCG@10",
        max_latency_ms: float | None = None,
        max_seconds: float | None = None,
        allow_copied: bool = False,
        remember: bool = True,
        cluster: Cluster = None,
        seed: int = 0,
    ) -> Tuning:
        """Find a better pipeline than the lab's own, say how sure that is, and make it the lab's.

        `arms`, `chunkers`, `models` and `rerankers` widen the search. `space` replaces it with a list of
        pipelines, a function of the values of a `grid`, or a function of an Optuna trial, run `trials` times.
        `baseline` is the pipeline to vary and to beat on `measure`. `max_latency_ms` excludes slower
        pipelines, and no trial starts after `max_seconds`. `allow_copied` accepts queries that copy their
        page's words. `remember=False` leaves the lab's pipeline as it is. `cluster` runs the trials on Dask.
        """
        from docmcp_lab.evaluation.tuning.tune import tune

        return tune(
            self.engine,
            self.queries(queries),
            space,
            sets=set,
            grid=grid,
            trials=trials,
            arms=arms,
            chunkers=chunkers,
            models=models,
            rerankers=rerankers,
            baseline=baseline,
            measure=measure,
            max_latency_ms=max_latency_ms,
            max_seconds=max_seconds,
            allow_copied=allow_copied,
            remember=remember,
            cluster=cluster,
            seed=seed,
        )

    def fit(self, pipeline: Pipeline, queries: QuerySet | str | Path, *, set: Sets = None) -> Pipeline:
        """`pipeline` with the weights of its `fuse` learned from `queries`. Judge it on other queries."""
        from docmcp_lab.evaluation.tuning.fusion import fit_pipeline

        return fit_pipeline(self.engine, pipeline, self.queries(queries), set)

    def fine_tune(
        self,
        folder: str | Path,
        queries: QuerySet | str | Path | None = None,
        *,
        set: Sets = None,
        model: str = "",
        sections: int = 1000,
        epochs: int = 1,
        seed: int = 0,
    ) -> FineTuned:
        """Train the embedding model on the pages and `queries`, on CUDA if present; save it in `folder`.

        `model` is the starting checkpoint, and `sections` the maximum number of (heading, section) training
        pairs. Two fifths of `queries` are held out.
        """
        from docmcp_lab.evaluation.fine_tuning import fine_tune

        labelled = None if queries is None else self.queries(queries)
        return fine_tune(
            self.engine,
            Path(folder),
            labelled,
            sets=set,
            model=model,
            sections=sections,
            epochs=epochs,
            seed=seed,
        )

    def diagnose(
        self,
        query: str | LabelledQuery | QuerySet,
        page: str | None = None,
        *,
        set: Sets = None,
        pipeline: Pipeline | None = None,
        limit: int = 10,
        max_tokens: int = 2000,
        path: str | tuple[str, ...] = "",
        lang: str = "",
        include_deprioritized: bool = False,
    ) -> Diagnosis | DataFrame:
        """Where a search lost `page`, or a labelled query's page; for a query set, a table of every miss.

        A page is found if it is within `limit` hits and a reply of `max_tokens` holds its label's quote.
        The other arguments are those of `search`.
        """
        from docmcp_lab.evaluation.diagnosis.analysis import diagnose

        return diagnose(
            self.engine,
            query,
            page,
            sets=set,
            pipeline=_unwrap_pipeline(pipeline),
            limit=limit,
            max_tokens=max_tokens,
            path=path,
            lang=lang,
            include_deprioritized=include_deprioritized,
        )

    def side_by_side(
        self,
        query: str | LabelledQuery,
        a: Pipeline,
        b: Pipeline,
        *,
        set: Sets = None,
        limit: int = 5,
        path: str | tuple[str, ...] = "",
        lang: str = "",
        include_deprioritized: bool = False,
    ) -> SideBySide:
        """The hits of `a` and `b`, with matches highlighted. The other arguments are those of `search`."""
        from docmcp_lab.evaluation.diagnosis.side_by_side import build_side_by_side

        return build_side_by_side(
            self.engine,
            query,
            a,
            b,
            sets=set,
            limit=limit,
            path=path,
            lang=lang,
            include_deprioritized=include_deprioritized,
        )

    def trust(self) -> TrustReview:
        """Approve the stages, sources and settings of a lab from elsewhere, and return what was approved.

        `docmcp trust --show` lists them first. A lab that you created needs no approval.
        """
        directory = self.engine.settings.lab
        review = TrustReview(directory)
        review.approve()
        self._engine = Engine(Settings.load(directory, **self._arguments))
        return review

    def status(self) -> Status:
        """The sets, their sizes and freshness, the pipeline, its models and the device."""
        from docmcp_lab.indexing.projects.plan import list_version_warnings

        engine, sets = self.engine, tuple(self.sets())
        pipeline = engine.load_pipeline().pipeline
        pinned = (
            engine.get_retriever(pipeline).pipeline if any(doc_set.pages for doc_set in sets) else pipeline
        )
        directory, device = engine.settings.lab, "cuda" if engine.models.has_cuda() else "cpu"
        return Status(
            str(directory),
            get_directory_size(directory),
            device,
            repr(pipeline),
            pinned.models,
            sets,
            (
                *list_version_warnings(engine.store),
                *list_sync_warnings(engine.store),
                *filter(None, [engine.get_fallback_reason()]),
                *TrustReview(directory).list_notices(),
            ),
        )

    def audit(self, set: Sets = None) -> Audit:
        """Faults of ingestion: failed, empty and near-duplicate pages, boilerplate, cut-off chunks."""
        from docmcp_lab.indexing.audit import Finding, audit_sets
        from docmcp_lab.indexing.truncation import find_truncated_chunks

        retriever = self.engine.get_retriever(sets=set)
        truncations = [
            Finding("cut off", page_id, detail) for page_id, detail in find_truncated_chunks(retriever)
        ]
        return audit_sets(self.engine.store, retriever.corpus.snapshot.scope, extra=truncations)


def _unwrap_pipeline(value: Any) -> Any:
    """`report.best` and a tuning stand for their pipeline."""
    return value.pipeline if isinstance(getattr(value, "pipeline", None), Pipeline) else value
