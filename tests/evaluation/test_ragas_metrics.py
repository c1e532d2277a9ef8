import asyncio
import os
from dataclasses import replace

import pytest

from docmcp_lab import DocmcpError, Endpoint, Label, LabelledQuery, bm25
from tests.evaluation.labelling.conftest import llm  # noqa: F401


def test_without_an_llm_ragas_agrees_with_ir_measures(indexed_lab, queries_file):
    async def compare_in_event_loop():
        return indexed_lab.compare({"k": bm25().top(10)}, queries_file, measures=["SetP"], ragas=True)

    row = asyncio.run(compare_in_event_loop()).table.loc["k"]
    assert row["context recall"] == pytest.approx(row["R@10"])
    assert row["context precision"] == pytest.approx(row["SetP"])
    assert os.environ["RAGAS_DO_NOT_TRACK"] == "true"


@pytest.fixture
def judge(llm):  # noqa: F811
    """It finds a passage useful if it has the word "payload"."""

    def judge_usefulness(prompt):
        return int("payload" in prompt.rpartition('"context"')[2].partition('"answer"')[0].lower())

    llm.answers["ContextPrecisionOutput"] = lambda prompt: {"reason": "", "verdict": judge_usefulness(prompt)}
    llm.answers["ContextRecallOutput"] = lambda prompt: {
        "classifications": [
            {"statement": "", "reason": "", "attributed": n} for n in (judge_usefulness(prompt), 0)
        ]
    }
    return llm


def test_an_llms_verdicts_become_columns_and_are_cached(lab, queries_file, judge):
    queries = [query for query in lab.queries(queries_file) if query.text in ("ERR-0042", "--dry-run")]
    queries.append(LabelledQuery("unquoted", "retry a job", (Label("guide/retries.md"),)))
    for _ in range(2):
        report = lab.compare({"k": bm25().top(1)}, queries, ragas=Endpoint.of(judge.url, "model"))
        assert report.rows["k"]["context precision (LLM)"] == pytest.approx(0.5)
        assert report.rows["k"]["context recall (LLM)"] == 0.25
        assert len(judge.requests) == 4


@pytest.mark.parametrize("reply", [None, {"classifications": []}, {"other": 1}])
def test_a_failed_judgement_is_an_error_not_a_score(lab, queries_file, judge, reply):
    judge.answers["ContextRecallOutput"] = lambda prompt: reply
    with pytest.raises(DocmcpError, match="model"):
        lab.compare({"k": bm25()}, lab.queries(queries_file)[:1], ragas=Endpoint.of(judge.url, "model"))


def test_an_llm_needs_an_answer_or_a_quote(indexed_lab, queries_file, judge):
    query = indexed_lab.queries(queries_file)[0]
    without_quote = replace(query, labels=(replace(query.labels[0], quote=""),))
    with pytest.raises(DocmcpError, match="answer or quote"):
        indexed_lab.compare({"k": bm25()}, [without_quote], ragas=Endpoint.of(judge.url, "model"))
