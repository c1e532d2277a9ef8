"""Aliases of a query's fields, and parsing of their values."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.version import QUERIES_FORMAT
from docmcp_lab.evaluation.queries.query_set import Label, LabelledQuery
from docmcp_lab.retrieval.query import MAX_QUERY_CHARACTERS, Query

# If a record has several aliases of one field, the first in this list takes precedence.
_ALIASES = {
    "id": "queryid qid questionid topicid id",
    "query": "query question querytext questiontext queries questions userinput searchquery text",
    "page": "labels pageid page url doc docid document documentid corpusid docno pageurl docurl path pages "
    "urls docs docids relevantpage relevantpages relevantdocs expectedpage expectedurl link file",
    "grade": "grade relevance score rel rating relevancegrade relevancescore label",
    # A list of pages when no other field names one, and otherwise a grade.
    "relevant": "relevant",
    "by": "by labelledby labeledby",
    "quote": "quote",
    "answer": "answer referenceanswer expectedanswer groundtruth",
    "tags": "tags tag category",
    "also": "also phrasings",
    "held_out": "heldout",
    "format": "format",
}
_FIELD_BY_ALIAS = {name: field for field, names in _ALIASES.items() for name in names.split()}
_PRECEDENCE = {name: index for index, name in enumerate(_FIELD_BY_ALIAS)}
_GRADE_WORDS = {"yes": 1, "y": 1, "true": 1, "relevant": 1, "no": 0, "n": 0, "false": 0, "not relevant": 0}
_LABELLER_WORDS = {"human": "person", "llm": "model"}
_SPREADSHEET_ERRORS = ("#NAME?", "#REF!", "#VALUE!", "#N/A", "#DIV/0!")


class UncalculatedFormula(NamedTuple):
    """A formula that was saved without its value, as programs that write workbooks save them."""

    formula: str


def get_field_name(name: str) -> str:
    """Return the field for a column or key, or "" if it is unknown."""
    return _FIELD_BY_ALIAS.get(_normalize_name(name), "")


def normalize_record(record: object) -> dict[str, Any]:
    """Return the non-blank values of `record` under their canonical field names."""
    if not isinstance(record, Mapping):
        raise InputError(
            f'{str(record)[:60]!r} is not an object. Write one as {{"query": ..., "page": ...}}.'
        )
    recognized = sorted(filter(get_field_name, record), key=lambda name: -_PRECEDENCE[_normalize_name(name)])
    values = {get_field_name(name): record[name] for name in recognized if not _is_blank(record[name])}
    if "relevant" in values:
        values.setdefault(
            "grade" if "page" in map(get_field_name, recognized) else "page", values.pop("relevant")
        )
    return values


def parse_query(values: Mapping[str, Any]) -> LabelledQuery:
    """Parse one normalized record. The id or the text may be empty."""
    if len(text := _get_text(values, "query")) > MAX_QUERY_CHARACTERS:
        raise InputError(f"The query has {len(text):,} characters. The limit is {MAX_QUERY_CHARACTERS:,}.")
    if isinstance(version := values.get("format"), int) and version > QUERIES_FORMAT:
        raise InputError(f"It has format {version}, which needs a newer docmcp-lab.")
    tags = values.get("tags", [])
    tag_list = tags if isinstance(tags, list) else re.split(r"[,;|\n]", _get_text(values, "tags"))
    try:
        held_out = tuple((str(entry["page"]), str(entry["text"])) for entry in values.get("held_out", ()))
    except TypeError, KeyError:
        raise InputError('held_out must be a list of {"page": ..., "text": ...} objects.') from None
    also = values.get("also", [])
    phrasings = also if isinstance(also, list) else _get_text(values, "also").split("\n")
    also = tuple(_get_text({"also": phrasing}, "also") for phrasing in phrasings if not _is_blank(phrasing))
    if text:
        Query(text, also)  # Validates the phrasings.
    return LabelledQuery(
        _get_text(values, "id"),
        text,
        tuple(_parse_labels(values)),
        tuple(str(tag).strip() for tag in tag_list if not _is_blank(tag)),
        _get_text(values, "answer"),
        held_out,
        also,
    )


def parse_grade(value: object) -> int:
    """TREC marks junk pages with negative grades, which count as 0."""
    text = str(value).strip().casefold()
    if text in _GRADE_WORDS:
        return _GRADE_WORDS[text]
    with suppress(ValueError):
        if (number := float(text.replace(",", "."))).is_integer():
            return max(int(number), 0)
    raise InputError(
        f"The grade {str(value)[:60]!r} is not a whole number. Write 0 (not relevant), 1, 2, ..."
    )


def _parse_labels(values: Mapping[str, Any]) -> Iterator[Label]:
    """The page is one name, a list of names or of label objects, or an object of grades by name."""
    pages = values.get("page", [])
    if isinstance(pages, dict):
        is_single_label = "page" in map(get_field_name, pages)
        pages = (
            [pages] if is_single_label else [{"page": page, "grade": grade} for page, grade in pages.items()]
        )
    elif not isinstance(pages, list):
        pages = [page for page in _get_text(values, "page").split("\n") if page.strip()]
    if not pages and "grade" in values and parse_grade(values["grade"]):
        raise InputError(
            f"The grade {values['grade']} has no page. Name one, or delete the row if it is a total."
        )
    for page in pages:
        label = {**values, "page": ""} | normalize_record(page if isinstance(page, dict) else {"page": page})
        if not label["page"]:
            raise InputError(f'The label {str(page)[:60]} names no page. Write it as {{"page": ...}}.')
        if isinstance(page, dict) and "grade" in page:
            label["grade"] = page["grade"]  # an explicit null is an error, unlike a blank cell
        by = _get_text(label, "by").casefold()
        grade = parse_grade(label.get("grade", 1))
        yield Label(_get_text(label, "page"), grade, _LABELLER_WORDS.get(by, by), _get_text(label, "quote"))


def _get_text(values: Mapping[str, Any], field: str) -> str:
    value = values.get(field, "")
    if isinstance(value, UncalculatedFormula):
        raise InputError(f"The {field} is the formula {value.formula} with no saved value. Enter it as text.")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str | int | float) or value in _SPREADSHEET_ERRORS:
        raise InputError(
            f"The {field} {str(value)[:60]} is not text. In a spreadsheet, retype it in a text cell."
        )
    return str(value).encode(errors="replace").decode().strip()


def _is_blank(value: object) -> bool:
    missing = value is None or (isinstance(value, float) and math.isnan(value))
    return missing or (isinstance(value, str) and not value.strip())


@lru_cache(1024)
def _normalize_name(name: str) -> str:
    """Remove case, punctuation and a parenthesized suffix, as in "Grade (0-2)"."""
    return re.sub(r"[\W_]+", "", re.sub(r"\(.*\)\W*$", "", name).casefold())
