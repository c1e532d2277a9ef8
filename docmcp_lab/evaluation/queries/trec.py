"""Topics and qrels, as TREC and BEIR write them."""

import csv
import logging
import re
from collections.abc import Collection, Iterator
from html import unescape
from pathlib import Path

from docmcp_lab.core.errors import InputError
from docmcp_lab.evaluation.queries.fields import get_field_name, normalize_record
from docmcp_lab.evaluation.queries.qrels import format_name_list
from docmcp_lab.evaluation.queries.tables import Record, parse_json_records, read_text

_MAX_HEADER_LINE = 4
_ID_AND_QUERY = re.compile(
    r""""?(?P<id>[^\s,;"]+)"? *[\t,;](?:"(?P<quoted>(?:[^"]|"")*)"|(?P<bare>[^\t]+))"""
)
_ID_TAB_QUERY = re.compile(r""""?(?P<id>[^\s"]+)"? *\t(?:"(?P<quoted>(?:[^"]|"")*)"|(?P<bare>[^\t]+))""")
_TOPIC = re.compile(r"<top(?:ic)?(?=[\s>])", re.IGNORECASE)
_NUMBER = re.compile(r"""(?:\bnumber=["']|<num>\s*(?:Number:\s*)?)([^\s<"']+)""", re.IGNORECASE)
_TITLE = re.compile(
    r"<(?:title|query)>\s*(?:Topic:)?((?:[^<]|<(?!/?(?:top|title|query|desc|narr)))*)", re.IGNORECASE
)


def parse_topics(path: Path, text: str) -> list[Record]:
    """Parse tagged topics or `id<TAB>query` lines. Return [] for a table with a header."""
    if text.lstrip().startswith("<"):
        matches = [(_NUMBER.search(topic), _TITLE.search(topic)) for topic in _TOPIC.split(text)[1:]]
        return [
            Record(
                f"{path}, topic {location}",
                {"id": number and number[1], "query": title and " ".join(unescape(title[1]).split())},
            )
            for location, (number, title) in enumerate(matches, 1)
        ]
    records = []
    for location, line in [] if has_header(text) else split_lines(path, text):
        cells = _ID_TAB_QUERY.fullmatch(line)
        if line.startswith("#") and not cells:
            continue
        if not (cells := cells or _ID_AND_QUERY.fullmatch(line)):
            raise InputError(f"{location} is not a topic: {line[:80]!r}. Write an id, a tab and the query.")
        query = cells["bare"] or cells["quoted"].replace('""', '"')
        records.append(Record(location, {"id": cells["id"], "query": query}))
    return records


def has_header(text: str) -> bool:
    """Whether one of the first lines names a column of queries, as neither topics nor qrels do."""
    for line in text.lstrip().split("\n", _MAX_HEADER_LINE)[:_MAX_HEADER_LINE]:
        cells = line.split("\t") if "\t" in line else re.split("[;,|]", line)
        # In `7<TAB>text`, "text" is a topic's query.
        starts_with_id = any(map(str.isdigit, cells[0])) and not get_field_name(cells[0])
        if not starts_with_id and "query" in map(get_field_name, cells):
            return True
    return False


def is_qrels(path: Path, text: str) -> bool:
    """Whether the file has judgements without the queries' texts."""
    if not _is_json(text):
        return not has_header(text)
    first = next(parse_json_records(path, text), None)
    fields = normalize_record(first.values).keys() if first and isinstance(first.values, dict) else set()
    return {"id", "page"} <= fields and "query" not in fields


def normalize_topic_id(topic_id: str) -> str:
    """TREC topics pad their numbers with zeros, and qrels and runs may not."""
    return (topic_id.lstrip("0") or "0") if topic_id.isdecimal() else topic_id


def read_qrels(path: Path, topic_ids: Collection[str]) -> list[Record]:
    """Return the judgements of the topics with `topic_ids`. Others are skipped with a warning."""
    text = read_text(path)
    ids = {normalize_topic_id(topic_id): topic_id for topic_id in topic_ids}
    judgements = list(parse_json_records(path, text) if _is_json(text) else _parse_qrels(path, text, ids))
    if not judgements:
        raise InputError(f"{path} holds no judgements. Write `query-id 0 page grade` on each line.")
    records, unknown_ids = [], []
    for location, record, _ in judgements:
        values = normalize_record(record)
        topic_id = str(values.get("id", "")).strip()
        if known_id := topic_id if topic_id in topic_ids else ids.get(normalize_topic_id(topic_id)):
            records.append(Record(location, values | {"id": known_id}))
        else:
            unknown_ids.append(topic_id)
    if not records:
        raise InputError(
            f"{judgements[0].location}: no query's text is given for the id {unknown_ids[0]!r}, nor for any "
            "other id in the file. Use the qrels that belong to these queries."
        )
    if unknown_ids:
        message = "%s: judgements of topics that have no query were skipped: %s"
        logging.getLogger(__name__).warning(message, path, format_name_list(unknown_ids))
    return records


def _parse_qrels(path: Path, text: str, topic_ids: Collection[str]) -> Iterator[Record]:
    """Parse TREC's `query iteration page grade`, or BEIR's `query page grade` under an optional header."""
    default_columns = {3: ["id", "page", "grade"], 4: ["id", "", "page", "grade"]}
    names: list[str] = []
    for location, line in split_lines(path, text):
        candidates = "\t" if len(line.split()) == 4 else "\t;,"
        separator = next((mark for mark in candidates if line.count(mark) in (2, 3)), "")
        cells = next(csv.reader([line], delimiter=separator)) if separator else line.split()
        if {"id", "page", "grade"} <= set(header := [get_field_name(cell) for cell in cells]):
            names = header
            continue
        if line.startswith("#") and cells[0] not in topic_ids:
            continue
        names = names or default_columns.get(len(cells), [])
        if len(cells) != len(names) or not all(cells[-2:]):
            raise InputError(f"{location} is not a judgement: {line[:80]!r}. Write `query-id 0 page grade`.")
        values = dict(zip(names, cells, strict=True))
        # TREC has no other way to write a space.
        page = values["page"] if separator or "://" in line else values["page"].replace("%20", " ")
        yield Record(location, {"id": values["id"], "page": page, "grade": values["grade"]})


def _is_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


def split_lines(path: Path, text: str) -> list[tuple[str, str]]:
    """Return the location and text of each line, without blank lines and `# ` comments."""
    numbered = enumerate(map(str.strip, text.split("\n")), 1)
    return [
        (f"{path}, line {number}", line) for number, line in numbered if line and not line.startswith("# ")
    ]
