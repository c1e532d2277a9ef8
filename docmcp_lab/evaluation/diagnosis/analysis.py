"""Where a search lost a page: in ingestion, at a filter, or at one of the pipeline's stages."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from docmcp_lab.core.errors import InputError, NotFoundError
from docmcp_lab.core.page_names import normalize_page_name
from docmcp_lab.core.progress import track_progress
from docmcp_lab.core.records import Page
from docmcp_lab.core.storage.lookup import find_page
from docmcp_lab.core.validation import validate_integer
from docmcp_lab.evaluation.answers import holds_answer, render_replies
from docmcp_lab.evaluation.diagnosis.record import Cause, Diagnosis, Step
from docmcp_lab.evaluation.held_out import get_held_out_engine
from docmcp_lab.evaluation.overlap import extract_terms
from docmcp_lab.evaluation.queries.qrels import format_name_list
from docmcp_lab.evaluation.queries.query_set import Label, LabelledQuery, QuerySet
from docmcp_lab.evaluation.quotes import ANSWER_BUDGETS, score_reply
from docmcp_lab.retrieval.defaults import default_pipeline
from docmcp_lab.retrieval.engine import Engine
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.query import Filters, Query, SearchContext
from docmcp_lab.retrieval.retriever import Retriever
from docmcp_lab.retrieval.search_engine import Sets
from docmcp_lab.retrieval.text.tokenizer import split_words

if TYPE_CHECKING:
    from pandas import DataFrame

_COLUMNS = ("id", "query", "page", "grade", "cause", "rank", "explanation")


def diagnose(
    engine: Engine,
    query: str | LabelledQuery | Sequence[LabelledQuery],
    page: str | None = None,
    *,
    limit: int = 10,
    max_tokens: int = ANSWER_BUDGETS[-1],
    **options: Any,
) -> Diagnosis | DataFrame:
    """Diagnose `page`, a labelled query's most relevant missed page, or every miss of a query set."""
    validate_integer("limit", limit)
    validate_integer("max_tokens", max_tokens)
    if isinstance(query, str):
        query = LabelledQuery("", query)
    if not isinstance(query, LabelledQuery):
        if page:
            raise InputError(f"A query set names its own pages. Give one query with {page!r}, or no page.")
        queries = QuerySet.coerce(query)
        return _tabulate_misses(Tracer(engine, queries, **options), queries, limit, max_tokens)
    tracer = Tracer(engine, [query], **options)
    labels = sorted(query.relevant, key=lambda label: -label.grade)
    if page:
        find_ids = partial(engine.store.find_page_ids, sets=tracer.scope)
        matching = [label for label in labels if find_ids(label.page) == find_ids(page) != []]
        labels = matching[:1] or [Label(page)]
    if not labels:
        raise InputError(f"Which page should {query.text[:60]!r} have found? Give its id, path or URL.")
    diagnoses = tracer.trace_labels(query, labels, limit=limit, max_tokens=max_tokens)
    return next((diagnosis for diagnosis in diagnoses if diagnosis.cause != "found"), diagnoses[0])


def _tabulate_misses(tracer: Tracer, queries: QuerySet, limit: int, max_tokens: int) -> DataFrame:
    """A row for each relevant page that was missed, stale labels included."""
    from docmcp_lab.evaluation.diagnosis.table import create_table

    rows = []
    for query in track_progress(queries, "Diagnosing", unit="queries"):
        labels = list({label.page: label for label in query.relevant}.values())
        diagnoses = tracer.trace_labels(query, labels, limit=limit, max_tokens=max_tokens)
        rows += [
            (query.id, query.text, miss.page, label.grade, miss.cause, miss.rank, miss.explanation)
            for label, miss in zip(labels, diagnoses, strict=True)
            if miss.cause != "found"
        ]
    return create_table(rows, _COLUMNS, f"Relevant pages missed by {tracer.description}")


class Tracer:
    """Follows pages through `pipeline`, or through the lab's own."""

    def __init__(
        self,
        engine: Engine,
        queries: Sequence[LabelledQuery],
        *,
        pipeline: Pipeline | None = None,
        sets: Sets = None,
        **filters: Any,
    ) -> None:
        self._store, self._filters = engine.store, filters
        self._pipeline = pipeline or engine.pipeline
        self._retriever = get_held_out_engine(engine, queries, sets).get_retriever(self._pipeline, sets)
        self._snapshot = self._retriever.corpus.snapshot
        self.fingerprints = engine.store.resolve_scope(sets)
        self.scope = list(self.fingerprints)
        expression = "default_pipeline()" if self._pipeline == default_pipeline() else repr(self._pipeline)
        self.description = expression if pipeline else f"the lab's pipeline, {expression}"

    def trace_labels(
        self, query: LabelledQuery, labels: Sequence[Label], *, limit: int, max_tokens: int | None
    ) -> list[Diagnosis]:
        """A page is found if it is within `limit` hits and a reply of `max_tokens` holds its quote."""
        context = self._retriever.create_context(Query(query.text, query.also, Filters(**self._filters)))
        diagnoses = [self._trace_label(context, label, limit) for label in labels]
        for index, (label, diagnosis) in enumerate(zip(labels, diagnoses, strict=True)):
            if diagnosis.cause == "found" and label.quote and max_tokens:
                (reply,) = render_replies(self._retriever, [context], max_tokens)
                if not score_reply(reply, [label.quote], max_tokens):
                    explanation = (
                        f"The page is at rank {diagnosis.rank}, but the reply of {max_tokens:,} tokens lacks "
                        f"the label's quote, {label.quote!r}."
                    )
                    diagnoses[index] = replace(diagnosis, cause="not in reply", explanation=explanation)
        return [replace(diagnosis, pipeline=self.description) for diagnosis in diagnoses]

    def _trace_label(self, context: SearchContext, label: Label, limit: int) -> Diagnosis:
        if not self._store.find_page_ids(label.page, self.scope):
            return Diagnosis(context.query.text, label.page, *self._explain_missing_page(label.page))
        page = find_page(self._store, label.page, self.scope)
        index = bisect_left(self._snapshot.ids, page.id)
        if context.allowed is not None and not context.allowed[index]:
            return Diagnosis(context.query.text, page.id, "filtered out", self._explain_filter(index))
        root = self._trace_stage(self._retriever, self._pipeline, context, index)
        if label.quote and not holds_answer(page.markdown, [label.quote]):
            explanation = (
                f"The stored page lacks the label's quote, {label.quote!r}. Compare lab.read() with the "
                "source: either extraction left the passage out, or the page has changed."
            )
            return Diagnosis(context.query.text, page.id, "lost in extraction", explanation, root)
        return Diagnosis(context.query.text, page.id, *self._explain_rank(root, context, page, limit), root)

    def _trace_stage(self, stage: Retriever, unpinned: Pipeline, context: SearchContext, index: int) -> Step:
        pages = stage.rank(context).ranking.pages.tolist()
        inputs = list(zip(stage.inputs, unpinned.inputs, strict=True))
        if unpinned.traits.lazy_inputs:
            inputs = inputs[:1]
        return Step(
            stage=repr(replace(unpinned, inputs=())),
            rank=pages.index(index) + 1 if index in pages else None,
            result_count=len(pages),
            top_page=self._snapshot.ids[pages[0]] if pages else "",
            cutoff=unpinned.depth if len(pages) == unpinned.depth else None,
            input_limit=unpinned.traits.candidate_count,
            inputs=tuple(
                self._trace_stage(input_stage, input_pipeline, context, index)
                for input_stage, input_pipeline in inputs
            ),
        )

    def _explain_missing_page(self, name: str) -> tuple[Cause, str]:
        if matches := self._store.find_page_ids(name, self._store.resolve_scope()):
            return (
                "filtered out",
                f"The page is {format_name_list(matches)}, in a set that was not searched.",
            )
        problems = [
            (set_name, problem) for set_name in self.scope for problem in self._store.get_problems(set_name)
        ]
        requested_path = f"/{normalize_page_name(name)}/"
        for set_name, problem in problems:
            if problem.path and f"/{normalize_page_name(problem.path)}/" in requested_path:
                verb = "skipped" if problem.kind == "skipped" else "could not read"
                return (
                    "never ingested",
                    f"The last sync of {set_name} {verb} {problem.path}: {problem.reason}.",
                )
        reasons = [
            f"The last sync of {set_name} was incomplete: {problem.reason}."
            for set_name, problem in problems
            if problem.kind == "incomplete"
        ]
        try:
            find_page(self._store, name, self.scope)
        except NotFoundError as error:
            reasons.insert(0, str(error))
        return "never ingested", " ".join(reasons)

    def _explain_filter(self, index: int) -> str:
        for name in ("path", "lang"):
            if value := self._filters.get(name):
                allowed = self._retriever.corpus.get_filter_mask(**{name: value}, include_deprioritized=True)
                if allowed is not None and not allowed[index]:
                    return f"The filter {name}={value!r} leaves the page out."
        return "Its source marks the page as deprioritised. Search with include_deprioritized=True to see it."

    def _explain_rank(self, root: Step, context: SearchContext, page: Page, limit: int) -> tuple[Cause, str]:
        if root.rank and root.rank <= limit:
            return "found", f"The page is at rank {root.rank}."
        ranked = [step for step in root.walk() if step.rank]
        if not ranked:
            return (
                "not retrieved",
                f"No retriever has the page among its results.{self._describe_missing_words(context, page)}",
            )
        for step in _walk_deciding_steps(root):
            before = step.inputs[0].rank if len(step.inputs) == 1 else None
            if before and step.rank and before <= limit < step.rank:
                return "dropped", f"{step.stage} moved the page down from rank {before} to {step.rank}."
            # A page that a stage never read, or that fell below its cut, was already too low.
            if before and not step.rank and before <= min(step.input_limit or before, step.cutoff or before):
                return "dropped", f"{step.stage} removed the page, which reached it at rank {before}."
        last, best = ranked[-1], min(ranked, key=lambda step: step.rank or 0)
        if root.rank:
            outcome = f"The page is at rank {root.rank}, and {root.top_page} comes first."
        else:
            outcome = f"The page reached rank {last.rank} in {last.stage}, too low to be passed on."
        best_rank = f" It does best in {best.stage}, at rank {best.rank}." if best.rank != last.rank else ""
        return "outranked", outcome + best_rank + self._describe_missing_words(context, page)

    def _describe_missing_words(self, context: SearchContext, page: Page) -> str:
        language = self._retriever.corpus.language
        page_terms = extract_terms(f"{page.title} {page.markdown}", language)
        missing_words = [
            word
            for word in split_words(context.query.text)
            if not extract_terms(word, language) <= page_terms
        ]
        return (
            f" It lacks the query's words {format_name_list(map(repr, missing_words))}."
            if missing_words
            else ""
        )


def _walk_deciding_steps(step: Step) -> Iterator[Step]:
    """Yield the stages that may have lost the page, last first. Enter a fusion only if no input has it."""
    yield step
    if len(step.inputs) == 1 or not any(input_step.rank for input_step in step.inputs):
        for input_step in step.inputs:
            yield from _walk_deciding_steps(input_step)
