"""A run that another tool wrote, in TREC's format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.storage.store import Store
from docmcp_lab.evaluation.metrics import NO_RESULT
from docmcp_lab.evaluation.queries.qrels import format_name_list
from docmcp_lab.evaluation.queries.query_set import LabelledQuery
from docmcp_lab.evaluation.queries.tables import read_text
from docmcp_lab.evaluation.queries.trec import normalize_topic_id, split_lines
from docmcp_lab.evaluation.systems.base import ExternalSystem, ExternalSystemError, SystemOutput

_MAX_DEPTH = 1000


def trec_run(path: str | Path) -> ExternalSystem:
    """The rankings in a file of `query-id Q0 page rank score tag` lines. A page is an id, path or URL."""
    path = Path(path).expanduser()
    try:
        text = read_text(path)
    except OSError as error:
        raise InputError(f"Cannot open the run {path}: {error.strerror}. Check the path.") from None
    entries: dict[str, list[tuple[float, str]]] = {}
    for location, line in split_lines(path, text):
        try:
            topic_id, _, page, rank, score, *_ = line.split()
            if not rank.isdecimal() or math.isnan(float(score)):
                raise ValueError
        except ValueError:
            if line.startswith("#"):
                continue
            raise InputError(
                f"{location} is not a result: {line[:80]!r}. Write `query-id Q0 page rank score tag`."
            ) from None
        entries.setdefault(_normalize_id(topic_id), []).append((float(score), page))
    if not entries:
        raise InputError(f"{path} holds no results. Write `query-id Q0 page rank score tag` on each line.")
    # As in trec_eval, the ranks are ignored, and equal scores are ordered by descending page name.
    rankings = {
        topic_id: [page for _, page in sorted(pairs, reverse=True)[:_MAX_DEPTH] if page != NO_RESULT]
        for topic_id, pairs in entries.items()
    }
    return _TrecRun(path, rankings)


def _normalize_id(topic_id: str) -> str:
    return normalize_topic_id(unquote(topic_id))


@dataclass(frozen=True, repr=False)
class _TrecRun(ExternalSystem):
    path: Path
    rankings: dict[str, list[str]]

    def __repr__(self) -> str:
        return f"trec_run({str(self.path)!r})"

    def run_queries(
        self, queries: Sequence[LabelledQuery], store: Store, sets: Sequence[str], budgets: Sequence[int]
    ) -> SystemOutput:
        @cache
        def resolve_page(name: str) -> str:
            page_ids = store.find_page_ids(name, sets) or store.find_page_ids(unquote(name), sets)
            return page_ids[0] if len(page_ids) == 1 else ""

        missing_ids = [query.id for query in queries if _normalize_id(query.id) not in self.rankings]
        if len(missing_ids) == len(queries):
            raise ExternalSystemError(
                f"{self.path} has the query ids {format_name_list(self.rankings, 3)}, but the query set has "
                f"{format_name_list(missing_ids, 3)}. Use the queries that the run was made for."
            )
        rankings = [self.rankings.get(_normalize_id(query.id), []) for query in queries]
        names = dict.fromkeys(name for ranking in rankings for name in ranking)
        unknown_names = [name for name in names if not resolve_page(name)]
        listed = format_name_list(unknown_names, 3)
        if unknown_names and len(unknown_names) == len(names):
            raise ExternalSystemError(f"None of its pages ({listed}) is in the lab. Add its documentation.")
        notes = [f"pages that the lab does not hold count as not relevant: {listed}"] if listed else []
        if missing_ids:
            notes.append(f"queries that the run lacks score 0: {format_name_list(missing_ids, 5)}")
        run = [[resolve_page(name) or name for name in ranking] for ranking in rankings]
        return SystemOutput(run, {}, notes=notes)
