"""Queries with the pages that answer them."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any, overload

from docmcp_lab.core.display import render_html_table
from docmcp_lab.core.errors import InputError, NotFoundError
from docmcp_lab.core.storage.files import write_atomically
from docmcp_lab.retrieval.query import Query

if TYPE_CHECKING:
    from pandas import DataFrame

UNANSWERABLE = "unanswerable"
LABELLERS = ("person", "model", "program")
MAX_GRADE = 100
_ROWS_SHOWN = 8


@dataclass(frozen=True, slots=True)
class Label:
    """`page` is an id, path or URL. Grade 0 means judged not relevant. `quote` marks the answer."""

    page: str
    grade: int = 1
    by: str = ""
    quote: str = ""

    def __post_init__(self) -> None:
        if self.by not in (*LABELLERS, ""):
            raise InputError(f"A label is by {self.by!r}. Write {', '.join(LABELLERS)} or nothing.")
        if not isinstance(self.grade, int) or not 0 <= self.grade <= MAX_GRADE:
            raise InputError(f"The grade {self.grade!r} is not a whole number from 0 to {MAX_GRADE}.")


@dataclass(frozen=True, slots=True)
class LabelledQuery:
    """`held_out` has (page, text) pairs: text that leaks the answer and is excluded from the index.

    `also` are further phrasings, which are searched together with `text`.
    """

    id: str
    text: str
    labels: tuple[Label, ...] = ()
    tags: tuple[str, ...] = ()
    answer: str = ""
    held_out: tuple[tuple[str, str], ...] = ()
    also: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "also", (self.also,) if isinstance(self.also, str) else tuple(self.also))

    @property
    def search_query(self) -> Query:
        return Query(self.text, self.also)

    @property
    def relevant(self) -> tuple[Label, ...]:
        return tuple(label for label in self.labels if label.grade)

    @property
    def unanswerable(self) -> bool:
        """A query with no relevant page and without the tag is unlabelled instead."""
        return not self.relevant and UNANSWERABLE in map(str.casefold, self.tags)

    def to_data(self) -> dict[str, Any]:
        """Return the object for one JSONL line."""
        labels = [
            {name: value for name, value in asdict(label).items() if value != ""} for label in self.labels
        ]
        held_out = [{"page": page, "text": text} for page, text in self.held_out]
        optional = {"also": list(self.also), "answer": self.answer, "held_out": held_out}
        required = {"id": self.id, "query": self.text, "tags": list(self.tags), "labels": labels}
        return required | {name: value for name, value in optional.items() if value}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> LabelledQuery:
        """The inverse of `to_data`. Use `load_queries` for user-written files."""
        labels = tuple(Label(**label) for label in data["labels"])
        held_out = tuple((entry["page"], entry["text"]) for entry in data.get("held_out", ()))
        answer, also = data.get("answer", ""), data.get("also", ())
        return cls(data["id"], data["query"], labels, tuple(data["tags"]), answer, held_out, also)


class QuerySet(Sequence[LabelledQuery]):
    """An immutable list of queries with unique ids.

    `path` is the source file. A slice or concatenation has none, so it cannot overwrite that file by default.
    """

    def __init__(self, queries: Iterable[LabelledQuery] = (), path: Path | None = None) -> None:
        self._queries = tuple(queries)
        self.path = path
        id_counts = Counter(query.id for query in self._queries)
        if repeated := [id for id, count in id_counts.items() if count > 1]:
            raise InputError(f"Several queries have the id {repeated[0]!r}. Give each an id of its own.")

    @classmethod
    def coerce(cls, queries: object) -> QuerySet:
        """Return `queries` as a QuerySet, or raise InputError if it is not a sequence of labelled queries."""
        if isinstance(queries, QuerySet):
            return queries
        if isinstance(queries, Sequence) and all(isinstance(query, LabelledQuery) for query in queries):
            return cls(queries)
        raise InputError(f"{repr(queries)[:80]} is not a query set. Give queries as a path or a QuerySet.")

    def __len__(self) -> int:
        return len(self._queries)

    @overload
    def __getitem__(self, index: int) -> LabelledQuery: ...
    @overload
    def __getitem__(self, index: slice) -> QuerySet: ...
    def __getitem__(self, index: Any) -> Any:
        return QuerySet(self._queries[index]) if isinstance(index, slice) else self._queries[index]

    def __add__(self, others: Iterable[LabelledQuery]) -> QuerySet:
        """Concatenate, dropping identical queries and adding a suffix to colliding ids."""
        by_id = {query.id: query for query in self}
        for query in others:
            renamed, suffix = query, 1
            while by_id.setdefault(renamed.id, renamed) != renamed:
                suffix += 1
                renamed = replace(query, id=f"{query.id}-{suffix}")
        return QuerySet(by_id.values())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QuerySet) and self._queries == other._queries

    def __hash__(self) -> int:
        return hash(self._queries)

    @property
    def tags(self) -> Counter[str]:
        """How many queries have each tag."""
        return Counter(tag for query in self for tag in query.tags)

    def tagged(self, tag: str) -> QuerySet:
        if tag not in self.tags:
            raise NotFoundError(
                f"No query has the tag {tag!r}. The tags are: {', '.join(self.tags) or 'none'}."
            )
        return QuerySet(query for query in self if tag in query.tags)

    def split(self, fraction: float = 0.5, *, seed: int = 0) -> tuple[QuerySet, QuerySet]:
        """Split at random into a part with about `fraction` of the queries and the rest.

        Queries that share a relevant page stay in one part, so nothing fitted on one leaks into the other.
        """
        from docmcp_lab.evaluation.queries.groups import group_by_page

        if not isinstance(fraction, float) or not 0 < fraction < 1:
            raise InputError(f"fraction must be a number between 0 and 1, exclusive, got {fraction!r}.")
        labels = [{label.page: label.grade for label in query.relevant} or {query.text: 1} for query in self]
        groups = group_by_page(labels).tolist() if labels else []
        sizes = Counter(groups)
        if len(sizes) < 2:
            raise InputError(f"The {len(self)} queries cover fewer than two pages, so they cannot be split.")
        selected: set[int] = set()
        remaining = fraction * len(self)
        for group in Random(seed).sample(list(sizes), len(sizes)):
            if not selected or (sizes[group] < 2 * remaining and len(selected) < len(sizes) - 1):
                selected.add(group)
                remaining -= sizes[group]
        first = QuerySet(query for query, group in zip(self, groups, strict=True) if group in selected)
        rest = QuerySet(query for query, group in zip(self, groups, strict=True) if group not in selected)
        return first, rest

    def save(self, path: str | Path) -> QuerySet:
        """Write JSONL atomically, one query per line, and return the set with its new `path`."""
        path = Path(path).expanduser()
        if path.suffix.lower() != ".jsonl":
            raise InputError(f"Query sets are saved as JSONL, so {path} must end in .jsonl.")
        lines = "".join(json.dumps(query.to_data(), ensure_ascii=False) + "\n" for query in self)
        write_atomically(path, lines.encode(errors="backslashreplace"))
        return QuerySet(self, path)

    @property
    def table(self) -> DataFrame:
        """One row for each label, and one for each query that has none."""
        import pandas as pd

        rows = [
            {"id": query.id, "query": query.text, "tags": ", ".join(query.tags), "answer": query.answer}
            | {"also": "\n".join(query.also)}
            | label
            for query in self
            for label in [asdict(label) for label in query.labels] or [{}]
        ]
        columns = ["id", "query", "page", "grade", "by", "quote", "tags", "answer", "also"]
        return pd.DataFrame(rows, columns=columns).astype({"grade": "Int64"})

    def summarize(self) -> str:
        labelled_count = sum(bool(query.relevant) for query in self)
        unanswerable = sum(query.unanswerable for query in self)
        kinds = {"labelled": labelled_count, UNANSWERABLE: unanswerable}
        kinds["unlabelled"] = len(self) - labelled_count - unanswerable
        labeller_counts = Counter(label.by for query in self for label in query.labels)
        counts = ", ".join(
            f"{count:,} {kind}" for kind, count in kinds.items() if count and labelled_count < len(self)
        )
        origins = ", ".join(
            f"{count:,} {f'by a {by}' if by else 'of unstated origin'}"
            for by, count in labeller_counts.items()
        )
        size = f"{len(self):,} {'query' if len(self) == 1 else 'queries'}"
        return size + (f" ({counts})" if counts else "") + (f"; labels: {origins}" if origins else "")

    def __repr__(self) -> str:
        return f"<QuerySet: {self.summarize()}>"

    def _repr_html_(self) -> str:
        rows = [
            (query.id, query.text, ", ".join(label.page for label in query.relevant), ", ".join(query.tags))
            for query in self[:_ROWS_SHOWN]
        ]
        if len(self) > _ROWS_SHOWN:
            rows.append(("…", f"{len(self) - _ROWS_SHOWN:,} more; see .table", "", ""))
        return render_html_table(("id", "query", "relevant pages", "tags"), rows, self.summarize())
