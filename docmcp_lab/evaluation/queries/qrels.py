"""Labels resolved to the lab's current pages."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.storage.store import Store
from docmcp_lab.evaluation.queries.query_set import LabelledQuery, QuerySet
from docmcp_lab.retrieval.index.snapshot import Snapshot

_MAX_LISTED_NAMES, _MAX_LISTED_QUERIES = 10, 5
# For one query, the page that a retrieved page counts as, or None if it is left out of the ranking.
type Aliases[Page] = Mapping[Page, Page | None]


class StaleLabel(NamedTuple):
    """A label whose page is not in the lab."""

    query_id: str
    page: str


@dataclass(frozen=True)
class Qrels:
    """Only `queries` are scored. Their labels have page ids, and stale labels are removed.

    `orphaned` queries had relevant pages, all of which are stale. `repeated` ones duplicate a scored query.
    """

    queries: QuerySet
    unanswerable: QuerySet
    unlabelled: QuerySet
    orphaned: QuerySet
    repeated: QuerySet
    stale: tuple[StaleLabel, ...]
    aliases: Mapping[str, Aliases[str]]

    @property
    def grades(self) -> list[dict[str, int]]:
        """Each query's grades by page id. Of several labels for one page, the highest counts."""
        return [
            {
                self.aliases[query.id].get(label.page) or label.page: label.grade
                for label in sorted(query.labels, key=lambda label: label.grade)
            }
            for query in self.queries
        ]

    def get_grades_by_index(self, snapshot: Snapshot) -> list[dict[int, int]]:
        """Return `grades` keyed by index into the snapshot's pages."""
        indexes = {page_id: index for index, page_id in enumerate(snapshot.ids)}
        return [{indexes[page_id]: grade for page_id, grade in grades.items()} for grades in self.grades]

    def get_aliases_by_index(self, snapshot: Snapshot) -> list[Aliases[int]]:
        indexes = {page_id: index for index, page_id in enumerate(snapshot.ids)}
        return [
            {indexes[page]: indexes.get(target or "") for page, target in self.aliases[query.id].items()}
            for query in self.queries
        ]

    @property
    def notes(self) -> list[str]:
        """Descriptions of the excluded labels and queries, to display with any score."""
        notes = []
        if self.stale:
            pages = format_name_list(label.page for label in self.stale)
            notes.append(f"Stale labels, whose pages the lab does not hold, were left out: {pages}.")
        excluded = {
            "only stale labels": self.orphaned,
            "no label": self.unlabelled,
            "the words and relevant pages of an earlier query": self.repeated,
        }
        for reason, queries in excluded.items():
            # Include the text, because a generated id does not appear in the user's file.
            if names := [f"{query.id} ({query.text[:40]!r})" for query in queries]:
                listed = format_name_list(names, _MAX_LISTED_QUERIES)
                notes.append(f"Queries with {reason} were not scored: {listed}.")
        pairs = [pair for query in self.queries for pair in self.aliases[query.id].items()]
        if copies := format_name_list((f"{page} as {target}" for page, target in pairs if target), 3):
            notes.append(f"A page with the same text as a relevant page counts as that page: {copies}.")
        if own_pages := format_name_list((page for page, target in pairs if not target), 3):
            notes.append(f"As in BEIR, a page with a query's id is left out of its ranking: {own_pages}.")
        return notes


def apply_aliases[Page](pages: Iterable[Page], aliases: Aliases[Page]) -> list[Page]:
    """Return the ranking that is scored for `pages`, with each page once."""
    targets = dict.fromkeys(aliases.get(page, page) for page in pages)
    return [page for page in targets if page is not None]


def resolve_qrels(
    queries: Sequence[LabelledQuery], store: Store, sets: str | Sequence[str] | None = None
) -> Qrels:
    """Resolve labels to the pages of `sets`. Raise InputError if no query can be scored."""
    if not queries:
        raise InputError("The query set is empty. Add queries with the pages that answer them.")
    unanswerable, unlabelled, orphaned, repeated = (list[LabelledQuery]() for _ in range(4))
    scored: dict[object, LabelledQuery] = {}
    stale: list[StaleLabel] = []
    with store.begin_read():
        scope = store.resolve_scope(sets)

        @cache
        def resolve_page(name: str) -> str:
            matches = store.find_page_ids(name, scope)
            if len(matches) > 1:
                raise InputError(
                    f"The label {name!r} may mean {format_name_list(matches)}. Name one set with set= (--set "
                    "on the command line), or write the page's whole id in the label."
                )
            return matches[0] if matches else ""

        for query in queries:
            stale += [
                StaleLabel(query.id, label.page) for label in query.labels if not resolve_page(label.page)
            ]
            labels = [
                replace(label, page=page) for label in query.labels if (page := resolve_page(label.page))
            ]
            # A person's label for a page overrides a model's or a program's.
            human_labelled = {label.page for label in labels if label.by == "person"}
            effective = tuple(
                label for label in labels if label.by == "person" or label.page not in human_labelled
            )
            if (resolved := replace(query, labels=effective)).relevant:
                # A repeat is no independent sample, so scoring it would overstate significance.
                if scored.setdefault(_get_identity(resolved), resolved) is not resolved:
                    repeated.append(resolved)
            elif not all(resolve_page(label.page) for label in query.relevant):
                orphaned.append(query)
            else:
                (unanswerable if resolved.unanswerable else unlabelled).append(resolved)
        if orphaned and not scored:
            raise InputError(
                f"No label names a page of {', '.join(scope)}. The labels name "
                f"{format_name_list((label.page for label in stale), 3)}, but pages have ids such as "
                f"{format_name_list((page for page, _ in store.list_titles(scope, limit=2)), 2)}. Add the "
                "documentation that the queries are about, or correct the labels."
            )
        aliases = _find_aliases(list(scored.values()), store, list(scope))
    if not scored:
        raise InputError(
            f"None of the {len(queries)} queries has a relevant page. Label some, then try again."
        )
    return Qrels(
        queries=QuerySet(scored.values()),
        unanswerable=QuerySet(unanswerable),
        unlabelled=QuerySet(unlabelled),
        orphaned=QuerySet(orphaned),
        repeated=QuerySet(repeated),
        stale=tuple(stale),
        aliases=aliases,
    )


def _get_identity(query: LabelledQuery) -> object:
    words = tuple(re.findall(r"\w+", query.text.casefold())) or query.text
    return words, query.also, frozenset(label.page for label in query.relevant)


def _find_aliases(
    queries: Sequence[LabelledQuery], store: Store, sets: Sequence[str]
) -> dict[str, Aliases[str]]:
    """By query id: map copies of a relevant page to it, and the page that has the query's id to None."""
    copies: dict[str, list[str]] = {}
    relevant_pages = {label.page for query in queries for label in query.relevant}
    for page_id, copy_id in store.find_identical_pages(relevant_pages, sets):
        copies.setdefault(page_id, []).append(copy_id)
    aliases_by_query: dict[str, Aliases[str]] = {}
    for query in queries:
        aliases: dict[str, str | None] = {}
        relevant = dict.fromkeys(label.page for label in query.relevant)
        rejected = {label.page for label in query.labels} - relevant.keys()
        for page_id in relevant:
            if page_id not in aliases:
                aliases |= {
                    copy_id: page_id for copy_id in copies.get(page_id, ()) if copy_id not in rejected
                }
        for page_id in {f"{name}/{query.id}" for name in sets} - relevant.keys():
            if store.get_page(page_id):
                aliases[page_id] = None
        aliases_by_query[query.id] = aliases
    return aliases_by_query


def format_name_list(names: Iterable[str], limit: int = _MAX_LISTED_NAMES) -> str:
    """Join the first `limit` distinct names and count the rest."""
    distinct = list(dict.fromkeys(names))
    rest = f" and {len(distinct) - limit:,} more" if len(distinct) > limit else ""
    return ", ".join(distinct[:limit]) + rest
