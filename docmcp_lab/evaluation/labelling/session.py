"""State and actions of the labelling panel, independent of its widgets."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.storage.logged_searches import read_logged_searches
from docmcp_lab.evaluation.labelling.label_file import LabelFile
from docmcp_lab.evaluation.labelling.pool import Candidate, Pipelines, Pool
from docmcp_lab.evaluation.labelling.synthetic import make_query_id
from docmcp_lab.evaluation.queries.files import load_queries
from docmcp_lab.evaluation.queries.query_set import UNANSWERABLE, Label, LabelledQuery, QuerySet
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.query import Query
from docmcp_lab.retrieval.search_engine import Sets

DEFAULT_FILE = "queries.jsonl"
MAX_LOGGED_QUERIES = 200
Queries = str | Path | Iterable[LabelledQuery | str]


class Session:
    """`queue` holds the queries in judging order. `saved` is the file's content as last read or written."""

    def __init__(
        self,
        engine: Engine,
        queries: Queries,
        path: str | Path | None,
        *,
        pipelines: Pipelines = None,
        judge: Pipeline | None = None,
        sets: Sets = None,
    ) -> None:
        if isinstance(queries, str | Path):
            queries, path = (load_queries(queries), path) if path else ((), queries)
        self.file = LabelFile(Path(path or getattr(queries, "path", None) or DEFAULT_FILE))
        self.pool = Pool(engine, pipelines, sets)
        self._judge = judge
        self._resolve_name = cache(self.pool.resolve_name)
        input_queries = (_make_query(query) if isinstance(query, str) else query for query in queries)
        # An id that is derived from the input's text identifies the query even after an edit in the panel.
        saved_ids = {query.id for query in self.file.read_queries()}
        self.saved = self.file.add_missing(
            replace(query, text=query.text.strip())
            for query in input_queries
            if query.id not in saved_ids or query.id != make_query_id(query.text)
        )
        self._suggest_labels([query for query in self.saved if not is_resolved(query)])
        logged = read_logged_searches(engine.settings.lab)
        self.pages_read = {search.query: search.pages_read for search in logged}
        queue = {query.text: query for query in self.saved}
        logged_texts = [search.query for search in logged if search.query not in queue][:MAX_LOGGED_QUERIES]
        queue |= {text: _make_query(text, "logged") for text in logged_texts}
        disagreement = dict(zip(queue, self.pool.measure_disagreement(list(queue)), strict=True))
        self.queue = sorted(queue.values(), key=lambda query: (is_resolved(query), -disagreement[query.text]))

    def get_saved_version(self, query: LabelledQuery) -> LabelledQuery:
        return next((other for other in self.saved if other.text == query.text), query)

    def add_query(self, text: str, position: int) -> int:
        """Save a new query, insert it at `position`, and return its index in the queue."""
        query = _make_query(text)
        self.saved = self.file.add_missing([query])
        if all(other.text != query.text for other in self.queue):
            self._suggest_labels([query])
            self.queue.insert(position, query)
        return [other.text for other in self.queue].index(query.text)

    def edit_query_text(self, query: LabelledQuery, text: str) -> None:
        """Change the text of `query`. Its id and labels are kept."""
        text = _make_query(text).text
        if text != query.text and any(
            other.text == text for other in (*self.queue, *self.file.read_queries())
        ):
            raise InputError(f"The query {text!r} already exists. Use other words, or remove one of the two.")
        self.saved = self.file.update_query(query, lambda saved: replace(saved, text=text))
        self.queue = [
            replace(other, text=text) if other.text == query.text else other for other in self.queue
        ]

    def remove_query(self, query: LabelledQuery) -> None:
        """Delete `query`, unless another panel has labelled it in the meantime."""
        self.saved = self.file.update_queries(
            lambda saved: QuerySet(row for row in saved if row.text != query.text or not is_removable(row))
        )
        self.queue = [other for other in self.queue if other.text != query.text]

    def get_candidates(self, query: LabelledQuery, search: str = "") -> list[Candidate]:
        """Order: pages read after this search, relevant pages, the pool, then other labelled pages."""
        if search:
            passages = self.pool.get_passages(search, self.pool.find_pages(search))
            return [Candidate(passage, {}) for passage in passages]
        labels = self.get_saved_version(query).labels
        pooled = {candidate.passage.page_id: candidate for candidate in self.pool.get_candidates(query.text)}
        relevant = [page for label in labels if label.grade for page in self._resolve_name(label.page)]
        others = [page for label in labels for page in self._resolve_name(label.page)]
        order = dict.fromkeys([*self.pages_read.get(query.text, ()), *relevant, *pooled, *others])
        unpooled = self.pool.get_passages(query.text, [page for page in order if page not in pooled])
        candidates = pooled | {passage.page_id: Candidate(passage, {}) for passage in unpooled}
        return [candidates[page] for page in order if page in candidates]

    def get_label(self, query: LabelledQuery, page_id: str) -> Label | None:
        """Return the label of `page_id`, preferring a person's if there are several."""
        page_labels = (label for label in query.labels if self._resolve_name(label.page) == [page_id])
        return max(page_labels, key=lambda label: (label.by == "person", label.grade), default=None)

    def set_grade(self, query: LabelledQuery, page_id: str, grade: int | None) -> None:
        """Save a person's `grade` for `page_id`. None deletes the label."""

        def edit_query(saved: LabelledQuery) -> LabelledQuery:
            page_labels = [label for label in saved.labels if self._resolve_name(label.page) == [page_id]]
            labels = [label for label in saved.labels if label not in page_labels]
            if grade is not None:
                page_labels = page_labels or [Label(page_id)]
                labels += dict.fromkeys(replace(label, grade=grade, by="person") for label in page_labels)
            tags = _remove_unanswerable_tag(saved.tags) if grade else saved.tags
            return replace(saved, labels=tuple(labels), tags=tags)

        self.saved = self.file.update_query(query, edit_query)

    def mark_unanswerable(self, query: LabelledQuery, unanswerable: bool) -> None:
        """Override labels by a model or a program. A manual relevant label takes precedence over the tag."""

        def edit_query(saved: LabelledQuery) -> LabelledQuery:
            tags = _remove_unanswerable_tag(saved.tags)
            if not unanswerable or has_manual_answer(saved):
                return replace(saved, tags=tags)
            labels = [
                replace(label, grade=0, by="person") if label.grade else label for label in saved.labels
            ]
            return replace(saved, labels=tuple(labels), tags=(*tags, UNANSWERABLE))

        self.saved = self.file.update_query(query, edit_query)

    def _suggest_labels(self, queries: Sequence[LabelledQuery]) -> None:
        if self._judge is None:
            return
        texts = [query.text for query in queries]
        verdicts = dict(zip(texts, self.pool.judge_candidates(self._judge, texts), strict=True))

        def add_suggestions(query: LabelledQuery) -> LabelledQuery:
            suggestions = () if query.unanswerable else verdicts.get(query.text, ())
            new_labels = (label for label in suggestions if not self.get_label(query, label.page))
            return replace(query, labels=(*query.labels, *new_labels))

        self.file.add_missing(queries)
        self.saved = self.file.update_queries(lambda saved: QuerySet(map(add_suggestions, saved)))


def is_resolved(query: LabelledQuery) -> bool:
    """Whether a person has labelled a relevant page or tagged `query` as unanswerable."""
    return query.unanswerable or any(label.by == "person" for label in query.relevant)


def has_manual_answer(query: LabelledQuery) -> bool:
    return any(map(_is_manual, query.relevant))


def is_removable(query: LabelledQuery) -> bool:
    return not query.unanswerable and not any(map(_is_manual, query.labels))


def _is_manual(label: Label) -> bool:
    """A label without `by` may also be a person's."""
    return label.by in ("person", "")


def _remove_unanswerable_tag(tags: Iterable[str]) -> tuple[str, ...]:
    return tuple(tag for tag in tags if tag.casefold() != UNANSWERABLE)


def _make_query(text: str, *tags: str) -> LabelledQuery:
    text = Query(text).text
    return LabelledQuery(make_query_id(text), text, tags=tags)
