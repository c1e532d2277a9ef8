"""Reads a query set from JSONL, CSV or XLSX, or from a BEIR or TREC directory."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

from docmcp_lab.core.errors import InputError, suggest_names
from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.evaluation.queries.fields import get_field_name, normalize_record, parse_query
from docmcp_lab.evaluation.queries.qrels import format_name_list
from docmcp_lab.evaluation.queries.query_set import LabelledQuery, QuerySet
from docmcp_lab.evaluation.queries.tables import (
    Record,
    parse_delimited_records,
    parse_json_records,
    read_text,
    read_workbook_records,
)
from docmcp_lab.evaluation.queries.trec import is_qrels, parse_topics, read_qrels

_JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_TOPICS_NAME = re.compile("queries|topics?|questions", re.IGNORECASE)
_QRELS_NAME = re.compile("qrels?", re.IGNORECASE)


def load_queries(source: str | PathLike[str]) -> QuerySet:
    """`source` is a file, or a directory with a query file and, for BEIR and TREC, a qrels file."""
    path = Path(source).expanduser()
    if not path.exists():
        hint = suggest_names(path.name, (sibling.name for sibling in path.parent.glob("*")))
        raise InputError(f"There is no query set at {path}. Check the path.{hint}")
    try:
        return _load_path(path)
    except OSError as error:
        raise InputError(
            f"Cannot open {error.filename or path}: {error.strerror}. Check its permissions."
        ) from None


def _load_path(path: Path) -> QuerySet:
    in_qrels_directory = bool(_QRELS_NAME.fullmatch(path.absolute().parent.name))
    path_is_qrels = (in_qrels_directory or bool(_QRELS_NAME.search(path.name))) and _is_qrels_table(path)
    directory = path if path.is_dir() else path.parent
    if path_is_qrels and in_qrels_directory:
        directory = path.absolute().parents[1]
    files = sorted(file for file in directory.glob("[!.~]*") if file.is_file())
    splits = sorted(directory.glob("[Qq]rels/[!.~]*"))
    qrels_files = splits or [file for file in files if _QRELS_NAME.search(file.name)]
    qrels_files = [file for file in qrels_files if file != path or path_is_qrels]
    topics_path = path
    if path.is_dir() or path_is_qrels:
        candidates = [file for file in files if _TOPICS_NAME.search(file.name) and file not in qrels_files]
        if not candidates:
            raise InputError(
                f"{directory} holds no file named like queries.jsonl or topics.tsv. Add one, or name a file."
            )
        topics_path = _find_matching_file(path, candidates)
    records = _read_records(topics_path, with_qrels=bool(qrels_files) or path_is_qrels)
    # An empty QuerySet is saved as an empty JSONL file.
    if not records and topics_path.suffix.lower() != ".jsonl":
        raise InputError(f"{topics_path} holds no queries. Add some, one per line.")
    queries = _build_queries(records)
    if not path_is_qrels and (not qrels_files or any(query.labels for query in queries)):
        return QuerySet(queries, topics_path)
    qrels_path = path if path_is_qrels else _find_matching_file(topics_path, qrels_files)
    queries = _build_queries([*records, *read_qrels(qrels_path, {query.id for query in queries})], quiet=True)
    # BEIR keeps the queries of all its splits in one file.
    if len(splits) > 1:
        queries = [query for query in queries if query.labels or query.unanswerable]
    return QuerySet(queries, directory)


def _is_qrels_table(path: Path) -> bool:
    return (
        path.is_file() and path.suffix.lower() not in _WORKBOOK_SUFFIXES and is_qrels(path, read_text(path))
    )


def _find_matching_file(path: Path, candidates: Sequence[Path]) -> Path:
    """Return the only candidate, or else the one with the stem of `path`, or the conventionally named one."""

    def get_stem(file: Path) -> str:
        return _QRELS_NAME.sub("", _TOPICS_NAME.sub("", file.name.removesuffix(".txt").removesuffix(".tsv")))

    same_stem = [file for file in candidates if get_stem(file) == get_stem(path)]
    conventional = [
        file for file in candidates if file.name.lower() in ("queries.jsonl", "test.tsv", "test.jsonl")
    ]
    for matches in (candidates, same_stem, conventional):
        if len(matches) == 1:
            return matches[0]
    raise InputError(
        f"{path} could go with {format_name_list(map(str, candidates))}. Give the path of the one to use."
    )


def _read_records(file: Path, *, with_qrels: bool) -> list[Record]:
    if file.suffix.lower() in _WORKBOOK_SUFFIXES:
        return read_workbook_records(file)
    text = read_text(file)
    if file.suffix.lower() in _JSON_SUFFIXES or text.lstrip().startswith("{"):
        return list(parse_json_records(file, text))
    return (with_qrels and parse_topics(file, text)) or parse_delimited_records(file, text)


def _build_queries(records: Sequence[Record], *, quiet: bool = False) -> list[LabelledQuery]:
    """Records with the same id, or else the same text, are one query."""
    parts = []
    for record in records:
        try:
            parts.append(parse_query(normalize_record(record.values)))
        except InputError as error:
            raise InputError(f"{record.location}: {error}") from None
    _check_unambiguous(records, parts)
    id_of_text = {_normalize_text(part.text): part.id for part in reversed(parts) if part.id}
    tags = Counter(tag for part in parts for tag in part.tags)
    canonical_tags = {_normalize_text(tag): tag for tag, _ in reversed(tags.most_common())}
    groups: dict[str, list[LabelledQuery]] = {}
    for (location, *_), part in zip(records, parts, strict=True):
        # An id derived from the text is stable when rows are added or sorted.
        normalized = _normalize_text(part.text)
        id = part.id or (
            normalized and (id_of_text.get(normalized) or f"q-{compute_digest(normalized)[:10]}")
        )
        group = groups.setdefault(id, [])
        first = group[0] if group else part
        if not first.text:
            cause = f"no query's text is given for the id {id!r}" if id else "the query is empty"
            raise InputError(f"{location}: {cause}. Each row of labels needs its query or that query's id.")
        if normalized not in (_normalize_text(first.text), ""):
            raise InputError(
                f"{location}: the id {id!r} already belongs to {first.text[:80]!r}. Give another id."
            )
        group.append(replace(part, tags=tuple(canonical_tags[_normalize_text(tag)] for tag in part.tags)))
    names = dict.fromkeys(name for record in records for name in record.values)
    if not quiet and (unknown := [name for name in names if not get_field_name(name) and name != "metadata"]):
        file = records[0].location.rpartition(",")[0]
        logging.getLogger(__name__).warning(
            "%s: these fields are not used: %s", file, format_name_list(unknown)
        )
    return [_merge_rows(id, group) for id, group in groups.items()]


def _normalize_text(text: str) -> str:
    """Normalize Unicode, case, whitespace and final punctuation."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".?") or text


def _merge_rows(id: str, parts: Sequence[LabelledQuery]) -> LabelledQuery:
    def merge_field(field: str) -> Any:
        return tuple(dict.fromkeys(value for part in parts for value in getattr(part, field)))

    answer = next((part.answer for part in parts if part.answer), "")
    return LabelledQuery(
        id,
        parts[0].text,
        merge_field("labels"),
        merge_field("tags"),
        answer,
        merge_field("held_out"),
        merge_field("also"),
    )


def _check_unambiguous(records: Sequence[Record], parts: Sequence[LabelledQuery]) -> None:
    """Reject blank grades beside zero grades, and ids that may be row numbers."""
    if any(not label.grade for part in parts for label in part.labels):
        for record, part in zip(records, parts, strict=True):
            if (
                part.labels
                and "grade" in map(get_field_name, record.values)
                and "grade" not in normalize_record(record.values)
            ):
                raise InputError(
                    f"{record.location} has no grade, while other rows have 0, so it may not have been "
                    "judged. Give it a grade, or delete it."
                )
    rows = [(record, part) for record, part in zip(records, parts, strict=True) if record.in_table]
    ids = [part.id for _, part in rows]
    if ids in ([str(start + row) for row in range(len(ids))] for start in (0, 1)):
        for (_, before), (record, part) in pairwise(rows):
            if (
                part.text == before.text
                and part.labels != before.labels
                and "id" in map(str.lower, record.values)
            ):
                raise InputError(
                    f"{record.location} repeats the query above it under a new id. If the ids only number "
                    "the rows, delete their column; if these are two queries, rename it 'query id'."
                )
