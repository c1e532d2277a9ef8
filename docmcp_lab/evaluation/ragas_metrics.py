"""ragas's context precision and recall: from page ids alone, and as judged by an LLM."""

import asyncio
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from docmcp_lab.core.errors import InputError, ModelError
from docmcp_lab.core.progress import track_progress
from docmcp_lab.core.telemetry import disable_telemetry
from docmcp_lab.core.variables import get_active_variables
from docmcp_lab.evaluation.answers import build_reply_hits
from docmcp_lab.evaluation.labelling.query_generator import QueryGenerator
from docmcp_lab.evaluation.queries.query_set import LabelledQuery
from docmcp_lab.retrieval.models.endpoint import Endpoint
from docmcp_lab.retrieval.ranking import Ranking
from docmcp_lab.retrieval.retriever import Retriever

JUDGED_HITS = 5
_JUDGED_TOKENS = 2000
_SCORED_PAGES = 10


class RagasColumns:
    """`judge` is True for no LLM, or else an endpoint or the name of a service."""

    def __init__(self, queries: Sequence[LabelledQuery], judge: bool | str | Endpoint) -> None:
        self._queries = queries
        self._endpoint = (
            None if isinstance(judge, bool) else Endpoint.of(judge) if isinstance(judge, str) else judge
        )
        if self._endpoint:
            # The caller may have created it while another lab was active.
            self._endpoint = replace(self._endpoint, variables=get_active_variables())
            self._endpoint.get_client_options()
            if not any(map(_get_reference, queries)):
                raise InputError(
                    "An LLM judges passages against a query's answer or quote, but no query has either. "
                    "Add some, or use ragas without an LLM."
                )
        disable_telemetry()

    def __call__(self, retriever: Retriever) -> dict[str, float]:
        pairs = list(
            zip(self._queries, retriever.run([query.search_query for query in self._queries]), strict=True)
        )
        # In threads, because a notebook's own thread already runs an event loop.
        with ThreadPoolExecutor(self._endpoint.concurrency if self._endpoint else 1) as pool:
            scores = {"": pool.submit(asyncio.run, _score_by_ids(retriever, pairs)).result()}
            if self._endpoint:
                llm = _create_ragas_llm(QueryGenerator(self._endpoint, retriever.corpus.cache))
                queries = list(filter(_get_reference, self._queries))
                judged = pool.map(lambda query: asyncio.run(_score_by_llm(llm, retriever, query)), queries)
                scores[" (LLM)"] = list(track_progress(judged, "ragas", total=len(queries), unit="queries"))
        return {
            f"context {metric}{suffix}": float(mean)
            for suffix, rows in scores.items()
            for metric, mean in zip(("precision", "recall"), np.mean(rows, axis=0), strict=True)
        }


def _create_ragas_llm(query_generator: QueryGenerator) -> Any:
    """Adapt our client, which caches replies and redacts the API key in errors, to the ragas interface."""
    from ragas.llms.base import InstructorBaseRagasLLM

    class LLM(InstructorBaseRagasLLM):  # type: ignore[misc]
        def generate(self, prompt: str, response_model: Any) -> Any:
            return query_generator.request_reply(prompt, response_model, strict=False)

        async def agenerate(self, prompt: str, response_model: Any) -> Any:
            return self.generate(prompt, response_model)

    return LLM()


def _get_reference(query: LabelledQuery) -> str:
    return query.answer or "\n".join(label.quote for label in query.relevant if label.quote)


async def _score_by_ids(
    retriever: Retriever, pairs: Sequence[tuple[LabelledQuery, Ranking]]
) -> list[list[float]]:
    # The warning points to ragas.metrics.collections, which lacks these two.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        from ragas import SingleTurnSample
        from ragas.metrics import IDBasedContextPrecision, IDBasedContextRecall

    metrics, rows = (IDBasedContextPrecision(), IDBasedContextRecall()), []
    for query, ranking in pairs:
        retrieved_ids = retriever.get_page_ids(ranking.take(slice(_SCORED_PAGES)))
        relevant_ids = [label.page for label in query.relevant]
        sample = SingleTurnSample(retrieved_context_ids=retrieved_ids, reference_context_ids=relevant_ids)
        rows.append([await metric.single_turn_ascore(sample) if retrieved_ids else 0.0 for metric in metrics])
    return rows


async def _score_by_llm(llm: Any, retriever: Retriever, query: LabelledQuery) -> list[float]:
    from ragas.metrics.collections import ContextPrecision, ContextRecall

    (hits,) = build_reply_hits(retriever, [query.search_query], _JUDGED_TOKENS)
    passages = [f"{hit.title}\n{hit.format_passages()}" for hit in hits if hit.passages][:JUDGED_HITS]
    if not passages:
        return [0.0, 0.0]
    sample = {"user_input": query.text, "reference": _get_reference(query), "retrieved_contexts": passages}
    values = [(await metric(llm=llm).ascore(**sample)).value for metric in (ContextPrecision, ContextRecall)]
    if not all(0 <= value <= 1 for value in values):
        raise ModelError(
            f"The LLM's verdicts on the query {query.id} are missing or not 0 or 1. Use another model."
        )
    return values
