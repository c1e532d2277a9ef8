import json
import sys
from dataclasses import replace

import pytest
import pytrec_eval

from docmcp_lab import DocmcpError, Label, LabelledQuery, Report, bm25, grep, mcp_server, trec_run
from docmcp_lab.evaluation.systems.mentions import create_page_resolver, find_named_pages

SERVER = """
import json, os, sys, time
from mcp.server.mcpserver import MCPServer

server = MCPServer("other")
replies = json.loads(os.environ["REPLIES"])

@server.tool(structured_output=False)
def lookup(topic: str) -> str:
    if replies[topic] == "crash":
        print("index is corrupt", file=sys.stderr, flush=True)
        os._exit(1)
    if replies[topic] == "hang":
        time.sleep(600)
    return replies[topic]

server.run()
"""
QUOTE = "The pause between attempts doubles each time"
QUERIES = [
    LabelledQuery("051", "pause between attempts", (Label("guide/retries.md", quote=QUOTE),)),
    LabelledQuery("2", "backoff", (Label("guide/retries.md", quote=QUOTE),)),
]


def create_server(*replies, **options):
    env = {"REPLIES": json.dumps(dict(zip((query.text for query in QUERIES), replies, strict=True)))}
    return mcp_server([sys.executable, "-c", SERVER], tool="lookup", env=env, **options)


def test_a_server_is_scored_on_its_text_within_each_budget_and_on_the_pages_it_names(indexed_lab, tmp_path):
    early = json.dumps([{"file_path": "/srv/docs/guide/retries.md", "text": f"Retries\n{QUOTE}"}])
    late = json.dumps([{"file_path": "index.md", "text": "word " * 1000}, *json.loads(early)])
    report = indexed_lab.compare({"bm25": bm25(), "other": create_server(early, late)}, QUERIES)
    row = report.table.loc["other"]
    assert row[["answer@1120", "answer@2000", "MRR"]].tolist() == [0.5, 1, 0.75]
    assert row["reply tokens"] > 700 and row["latency p50 ms"] > 0
    report.save(tmp_path / "report.json")
    assert "/srv/docs" not in (tmp_path / "report.json").read_text()
    assert list(Report.load(tmp_path / "report.json").pipelines) == ["bm25"]


def test_replies_without_page_names_are_ranked_by_their_answers(indexed_lab, tmp_path):
    report = indexed_lab.compare(
        {"titles": bm25(over="titles"), "other": create_server(QUOTE, QUOTE)}, QUERIES
    )
    assert (report.measure, report.best) == ("answer@2000", "other")
    assert "nDCG@10" not in report.rows["other"]
    with pytest.raises(DocmcpError, match="other is not a pipeline"):
        indexed_lab.export(tmp_path / "server", report.best)


@pytest.mark.parametrize(("reply", "cause"), [("crash", "index is corrupt"), ("hang", "timeout=")])
def test_a_server_that_crashes_or_hangs_has_no_score(indexed_lab, reply, cause):
    systems = {"other": create_server(QUOTE, reply, timeout=60 if reply == "crash" else 3), "bm25": bm25()}
    report = indexed_lab.compare(systems, QUERIES)
    assert cause in report.failures["other"] and "other failed" in repr(report)
    assert report.table.loc["other"].drop("failure").isna().all()
    assert report.ranked == [report.baseline] == ["bm25"]


def test_a_missing_program_is_named(indexed_lab, tmp_path):
    with pytest.raises(DocmcpError, match=r"other: Cannot start .*missing"):
        indexed_lab.compare({"other": mcp_server([tmp_path / "missing"])}, QUERIES)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (
            "1. guide/retries.md:12\nSee [workers](guide/workers.md).\n2. `index.md`",
            ["guide/retries.md", "index.md"],
        ),
        (
            "### [Retries](https://example.org/docs/guide/retries.html)\nAn index of jobs.",
            ["guide/retries.md"],
        ),
        ('{"results": [{"id": "7", "url": "manual/index.md", "text": "guide/retries.md"}]}', ["index.md"]),
    ],
)
def test_results_are_told_from_mentions(indexed_lab, reply, expected):
    resolve_page = create_page_resolver(indexed_lab.engine.store, ["manual"])
    assert find_named_pages(reply, resolve_page) == [f"manual/{path}" for path in expected]


def test_grep_finds_literal_words_only_and_uses_further_phrasings(indexed_lab):
    unknown = replace(QUERIES[1], text="zebra")
    queries = [QUERIES[0], unknown, replace(unknown, id="3", also=("attempts doubles",))]
    report = indexed_lab.compare({"grep": grep()}, queries, measure="answer@100")
    assert report.per_query["grep"].tolist() == [1, 0, 1]
    assert report.scores["grep"]["MRR"].tolist() == [1, 0, 1]


def test_a_trec_run_scores_as_in_trec_eval(indexed_lab, tmp_path):
    lines = ["51 Q0 guide/retries.md 1 2.0 t", "51 Q0 index.md 2 2.0 t", "51 Q0 elsewhere 3 9 t"]
    (tmp_path / "their.run").write_text("\n".join(lines))
    report = indexed_lab.compare({"theirs": trec_run(tmp_path / "their.run")}, QUERIES)
    evaluator = pytrec_eval.RelevanceEvaluator({"51": {"guide/retries.md": 1}}, {"ndcg_cut_10"})
    expected = evaluator.evaluate(pytrec_eval.parse_run(lines))["51"]["ndcg_cut_10"]
    assert report.per_query["theirs"].tolist() == [pytest.approx(expected), 0]
    assert "not relevant: elsewhere" in report.notes[0] and "score 0: 2" in report.notes[1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("2 0 index.md 1\n", "line 1 is not a result"),
        ("9 Q0 index.md 1 1 t\n", "has the query ids 9"),
        ("", "no results"),
    ],
)
def test_an_unusable_run_is_an_error(indexed_lab, tmp_path, content, message):
    (tmp_path / "their.run").write_text(content)
    with pytest.raises(DocmcpError, match=message):
        indexed_lab.compare({"theirs": trec_run(tmp_path / "their.run")}, QUERIES)
