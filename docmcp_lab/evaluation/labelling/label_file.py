"""A query set file that several panels may update concurrently."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from docmcp_lab.core.errors import InputError
from docmcp_lab.evaluation.labelling.synthetic import make_query_id
from docmcp_lab.evaluation.queries.fields import normalize_record, parse_query
from docmcp_lab.evaluation.queries.query_set import Label, LabelledQuery, QuerySet
from docmcp_lab.evaluation.queries.tables import read_text

_SCHEMA = LabelledQuery(
    "id", "text", (Label("page", 1, "person", "quote"),), (), "answer", (("", ""),)
).to_data()


class LabelFile:
    """Each update rereads the file under a lock and replaces it atomically. Queries are keyed by text."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self._lock = FileLock(self.path.with_name(f".{self.path.name}.lock"))
        self.read_queries()

    def read_queries(self) -> QuerySet:
        try:
            if self.path.suffix.lower() != ".jsonl" or self.path.is_dir():
                raise ValueError("it is not a .jsonl file")
            text = read_text(self.path) if self.path.exists() and self.path.stat().st_size else ""
            lines = enumerate(text.split("\n"), 1)
            queries = [_parse_query_line(number, line) for number, line in lines if line.strip()]
            return QuerySet(queries, self.path)
        except ValueError as error:
            raise InputError(
                f"Saving labels in {self.path} could lose its content: {str(error).rstrip('.')}. "
                'Give a new file, as in lab.label(queries, "labels.jsonl").'
            ) from None

    def add_missing(self, queries: Iterable[LabelledQuery]) -> QuerySet:
        def append_missing(saved: QuerySet) -> QuerySet:
            saved_texts = {query.text for query in saved}
            return saved + [query for query in queries if query.text not in saved_texts]

        return self.update_queries(append_missing)

    def update_query(self, query: LabelledQuery, edit: Callable[[LabelledQuery], LabelledQuery]) -> QuerySet:
        """Apply `edit` to the saved version of `query`, or to `query` itself if it is not saved yet."""

        def apply_edit(saved: QuerySet) -> QuerySet:
            if all(other.text != query.text for other in saved):
                return saved + [edit(query)]  # noqa: RUF005
            return QuerySet(edit(other) if other.text == query.text else other for other in saved)

        return self.update_queries(apply_edit)

    def update_queries(self, edit: Callable[[QuerySet], QuerySet]) -> QuerySet:
        with self._lock:
            saved = self.read_queries()
            edited = edit(saved)
            return saved if edited == saved else edited.save(self.path)


def _parse_query_line(line_number: int, line: str) -> LabelledQuery:
    """Parse `line`. Raise ValueError if saving the query again would lose any of its fields."""
    try:
        row = json.loads(line)
        query = parse_query(normalize_record(row))
        label_rows = [row["labels"]] if isinstance(row.get("labels"), dict) else row.get("labels") or ()
        label_fields = {name for label in label_rows if isinstance(label, dict) for name in label}
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"line {line_number} is not one query in JSON ({error})") from None
    if unknown_fields := (row.keys() - _SCHEMA.keys()) | (label_fields - _SCHEMA["labels"][0].keys()):
        raise ValueError(f"line {line_number} has the unknown field {min(unknown_fields)!r}")
    if not query.text:
        raise ValueError(f"line {line_number} has no query")
    return replace(query, id=query.id or make_query_id(query.text))
