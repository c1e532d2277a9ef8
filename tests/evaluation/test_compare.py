import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from docmcp_lab import (
    DocmcpError,
    FunctionRanker,
    Lab,
    Label,
    LabelledQuery,
    Ranking,
    bm25,
    by_window,
    dense,
    distinct,
    fuse,
    stage,
)
from docmcp_lab.evaluation.answers import holds
from docmcp_lab.retrieval.contracts import StageResult
from docmcp_lab.retrieval.models.runtimes.cpu import CompiledEncoder


@stage
def no_results(corpus):
    return lambda query: np.zeros(len(corpus.pages))


@stage
def by_position(corpus):
    return lambda query: np.arange(len(corpus.pages), 0, -1) ** 9.0


@stage
def doubled(corpus):
    return lambda query, ranking: Ranking(*(np.repeat(column, 2) for column in ranking))


@stage
def low_confidence(corpus):
    @FunctionRanker
    def rank(request, ranking):
        request.context.llm_usage.tokens += 7
        confidence = 0.1 if "bread" in request.text or "proxy" in request.text else 0.9
        return StageResult(ranking, features={"confidence": confidence})

    return rank


def test_the_table_has_the_rows_asked_for_and_agrees_with_search(indexed_lab, queries_file):
    report = indexed_lab.compare({"none": no_results(), "bm25": bm25()}, queries_file, measures=["Success@1"])
    table, queries = report.table, indexed_lab.queries(queries_file)[:18]
    assert list(table.index) == ["none", "bm25"]
    assert list(table.columns[:3]) == ["nDCG@10", "R@10", "MRR"]
    top_hits = [indexed_lab.search(query.text, 1, pipeline=bm25()) for query in queries]
    is_correct = [
        any(hit.page_id == f"manual/{label.page}" for hit in hits for label in query.relevant)
        for query, hits in zip(queries, top_hits, strict=True)
    ]
    assert table.loc["bm25", "Success@1"] == pytest.approx(np.mean(is_correct))
    assert table.loc["none", ["nDCG@10", "answer@2000", "wins", "ties"]].tolist() == [0, 0, 0, 18]
    assert table.loc["bm25", "vs baseline"] == table.loc["bm25", "nDCG@10"]
    assert 0 < table.loc["bm25", "latency p50 ms"] <= table.loc["bm25", "latency p95 ms"]
    assert report.verdict.startswith("bm25 is the winner: on 18 queries")
    tagged = indexed_lab.compare({"bm25": bm25()}, queries.tagged("task"))
    assert report.by_tag.loc[("task", 13), "bm25"] == pytest.approx(tagged.table.loc["bm25", "nDCG@10"])


def test_default_pipelines_include_the_labs_pipeline(lab, queries_file):
    lab.pipeline = bm25(k1=2)
    report = lab.compare(queries_file)
    assert list(report.table.index) == ["rank-bm25", "bm25", "dense", "hybrid-rrf", "default", "chosen"]
    assert report.baseline == "rank-bm25"
    assert report.pipelines["dense"].settings["revision"]
    assert report.table["nDCG@10"].idxmax() == report.best


def test_equals_have_no_winner_and_a_page_returned_twice_counts_once(indexed_lab, queries_file):
    report = indexed_lab.compare({"once": bm25(), "twice": bm25() >> doubled()}, queries_file)
    assert report.table.loc["twice", ["vs baseline", "p", "ties"]].tolist() == [0, 1, 18]
    assert report.verdict.startswith("No clear winner")


def test_a_perfect_run_scores_1_where_queries_and_pages_share_ids(tmp_path):
    words = dict(enumerate(["apple", "birch", "cedar"]))
    (tmp_path / "beir" / "qrels").mkdir(parents=True)
    rows = "\n".join(json.dumps({"_id": str(id), "text": word}) for id, word in words.items())
    for name in ("corpus.jsonl", "queries.jsonl"):
        (tmp_path / "beir" / name).write_text(rows)
    (tmp_path / "beir" / "qrels" / "test.tsv").write_text("".join(f"{id}\t{id}\t1\n" for id in words))
    lab = Lab(tmp_path / "lab")
    lab.pipeline = bm25()
    lab.add("trees", tmp_path / "beir")
    table = lab.compare({"bm25": bm25()}, tmp_path / "beir").table
    assert table.loc["bm25", ["nDCG@10", "R@10", "MRR"]].tolist() == [1, 1, 1]


def test_a_label_for_a_page_that_has_gone_is_reported_by_name(lab, docs, queries_file):
    (docs / "guide" / "cancelling.md").unlink()
    (docs / "guide" / "priorities.md").write_text("# Priorities\n\nRewritten.\n")
    lab.sync()
    report = lab.compare({"bm25": bm25()}, queries_file)
    assert ("q1", "guide/cancelling.md") in report.stale
    assert "q1" not in report.grades
    for output in (repr(report), report._repr_html_()):
        assert "guide/cancelling.md" in output
        assert "no longer on their page were ignored, in: q5" in " ".join(output.split())


def test_labels_survive_another_chunker(indexed_lab, queries_file):
    report = indexed_lab.compare({"windows": by_window(size=200, overlap=20) >> bm25()}, queries_file)
    assert not report.notes
    assert report.table.loc["windows", "nDCG@10"] > 0.5


def test_held_out_text_is_not_searched(indexed_lab):
    query = LabelledQuery("q", "0042", (Label("reference/errors.md"),))
    held_out_query = replace(query, held_out=tuple((page.id, "0042") for page in indexed_lab.pages()))
    scores = [
        indexed_lab.compare({"k": bm25()}, [variant]).table.loc["k", "R@10"]
        for variant in (query, held_out_query)
    ]
    assert scores == [1, 0]


def test_flagged_shares_and_llm_tokens(indexed_lab, queries_file):
    pipelines = {"sure": by_position(), "silent": no_results(), "doubting": by_position() >> low_confidence()}
    table = indexed_lab.compare(pipelines, queries_file).table
    flagged = table[["flagged unanswerable", "flagged answerable"]]
    assert flagged.loc["sure"].isna().all()
    assert flagged.loc["silent"].tolist() == [1, 1]
    assert flagged.loc["doubting"].tolist() == [0.5, 1 / 18]
    assert table["LLM tokens"].tolist() == [0, 0, 7]


def test_index_size_counts_only_what_a_pipeline_uses(indexed_lab, queries_file):
    sizes = indexed_lab.compare({"both": fuse(bm25(), dense()), "bm25": bm25()}, queries_file).table[
        "index MB"
    ]
    chunks = len(indexed_lab.engine.get_retriever(bm25()).corpus.chunks)
    assert sizes["both"] - sizes["bm25"] >= chunks * 384 * 2 / 1e6


def test_an_arm_that_adds_nothing_is_flagged(indexed_lab, queries_file):
    pipelines = {"empty": fuse(bm25(), no_results()), "noisy": fuse(dense(), by_position(), weights=[1, 5])}
    report = indexed_lab.compare(pipelines | {"dense": dense()}, queries_file)
    assert report.arms["idle"].tolist() == [False, True, False, True]
    scores = report.table["nDCG@10"]
    assert report.arms["gain"][3] == pytest.approx(scores["noisy"] - scores["dense"])
    assert "In empty, no_results() adds nothing" in report.notes[0]


@pytest.fixture
def long_pages(tmp_path):
    (tmp_path / "long").mkdir()
    for number in range(12):
        text = "Gears turn all day long. " * 44
        (tmp_path / "long" / f"{number:02}.md").write_text(f"# Page\n\n{text}\n\n## Other\n\nThe secret.\n")
    lab = Lab(tmp_path / "lab")
    lab.pipeline = bm25()
    lab.add("long", tmp_path / "long")
    return lab


def test_a_quote_may_be_copied_from_the_displayed_page():
    assert holds("See the [retry\nguide](retries.md) for **more**.", "the retry guide for more")
    assert not holds("See the guide.", "the retry guide")


@pytest.mark.parametrize(
    ("pipelines", "options", "message"),
    [
        (bm25(), {}, "Name each pipeline"),
        ({}, {}, "Name each pipeline"),
        ({"a": bm25}, {}, "not a pipeline"),
        ({"a": bm25()}, {"baseline": "b"}, "baseline 'b'"),
        ({"a": bm25()}, {"measures": ["F@@"]}, "no measure"),
        ({"a": bm25()}, {"queries": None}, "needs labelled queries"),
        ({"a": bm25()}, {"queries": ["stop a task"]}, "not a query set"),
    ],
)
def test_bad_arguments(indexed_lab, queries_file, pipelines, options, message):
    with pytest.raises(DocmcpError, match=message):
        indexed_lab.compare(pipelines, **{"queries": queries_file} | options)


def test_bm25_on_scifact_reproduces_the_published_figure(shared, tmp_path):
    lab = Lab(tmp_path / "lab")
    lab.pipeline = bm25()
    lab.add("scifact", shared / "eval-sets" / "scifact")
    table = lab.compare({"bm25": bm25()}, shared / "eval-sets" / "scifact").table
    assert 0.66 <= table.loc["bm25", "nDCG@10"] <= 0.72


def test_a_query_repeated_under_other_ids_is_scored_once(indexed_lab):
    query = LabelledQuery("", "pause between attempts", (Label("guide/retries.md"),))
    texts = [query.text, query.text.upper(), f" {query.text}!", f"{query.text}?"] * 2
    queries = [replace(query, id=str(index), text=text) for index, text in enumerate(texts)]
    report = indexed_lab.compare({"none": no_results(), "bm25": bm25()}, queries)
    assert report.verdict.startswith("No clear winner") and list(report.grades) == ["0"]
    assert "an earlier query were not scored: 1 (" in report.notes[0]


@pytest.fixture
def add_corpus(tmp_path):
    def add_records(*records):
        lines = (json.dumps({"_id": id, "title": "Kilns", "text": text}) for id, text in records)
        (tmp_path / "corpus.jsonl").write_text("\n".join(lines))
        lab = Lab(tmp_path / "lab")
        lab.pipeline = bm25()
        lab.add("set", tmp_path / "corpus.jsonl")
        return lab

    return add_records


def test_a_copy_of_a_relevant_page_counts_as_it_unless_it_is_labelled_not_relevant(add_corpus):
    text = " ".join(f"Fire the glaze for {hours} hours at cone {hours + 3}." for hours in range(20, 40))
    lab = add_corpus(("v1", text), ("v2", text), ("x", "Clay."))
    labels = [(Label("v2"),), (Label("v1"), Label("v2")), (Label("v2"), Label("v1", 0))]
    queries = [LabelledQuery(str(n), f"glaze {n}", pair) for n, pair in enumerate(labels)]
    report = lab.compare({"k": bm25() >> distinct()}, queries)
    assert report.per_query["k"].tolist() == [1, 1, 0]
    assert "set/v1 as set/v2" in report.notes[0]


def test_the_page_with_a_querys_id_is_not_ranked_for_it(add_corpus):
    lab = add_corpus(("claim", "glaze cracks"), ("reply", "a thick glaze often cracks"), ("x", "Clay."))
    report = lab.compare({"k": bm25()}, [LabelledQuery("claim", "glaze cracks", (Label("reply"),))])
    assert report.rows["k"]["nDCG@10"] == 1 and "As in BEIR" in report.notes[0]


def test_a_corpus_id_with_two_texts_is_reported(add_corpus):
    lab = add_corpus(("a", "First."), ("a", "Second."))
    assert [page.markdown for page in lab.pages()] == ["First."]
    assert "line 2 gives this id another text" in lab.engine.store.get_problems("set")[0].reason


def test_answer_columns_need_quotes_and_count_only_queries_that_have_one(long_pages):
    queries = [
        LabelledQuery("plain", "gears", (Label("00.md"),)),
        LabelledQuery("quoted", "secret", (Label("00.md", quote="The secret"),)),
    ]
    assert "answer@" not in repr(long_pages.compare({"k": bm25()}, queries[:1]))
    with pytest.raises(DocmcpError, match="no label has a quote"):
        long_pages.compare({"k": bm25()}, queries[:1], measure="answer@2000")
    report = long_pages.compare({"none": no_results(), "k": bm25()}, queries, measure="answer@777")
    assert report.table["answer@777"].tolist() == report.table["answer@1120"].tolist() == [0, 1]
    assert "k scores highest (answer@777 1.000), but 1 query" in report.verdict
    assert report.table.loc["k", "answer@1120 CI low"] < 0.5


@stage
def memoized_page(corpus, *, position=0):
    @FunctionRanker
    def rank(request):
        return request.context.get_or_compute("scores", lambda: np.arange(len(corpus.pages)) == position)

    return rank


def test_users_stages_in_different_pipelines_do_not_share_a_memo_key(indexed_lab, queries_file):
    report = indexed_lab.compare(
        {str(index): memoized_page(position=index) for index in (0, 1)}, queries_file
    )
    expected = [[page.id] for page in indexed_lab.pages()[:2]]
    assert [result.run[0] for result in report.results.values()] == expected


def test_a_query_is_embedded_once_and_again_for_each_timed_search(indexed_lab, monkeypatch):
    page_id, embedded_texts = indexed_lab.pages()[0].id, Counter()
    queries = [LabelledQuery(str(index), f"retry {'x' * index}y", (Label(page_id),)) for index in range(41)]
    embed = CompiledEncoder.embed
    monkeypatch.setattr(
        CompiledEncoder,
        "embed",
        lambda encoder, texts, *rest: embedded_texts.update(texts) or embed(encoder, texts, *rest),
    )
    indexed_lab.compare({"chunks": dense(), "pages": fuse(bm25(), dense(over="pages"))}, queries[::-1])
    # Every second query by length is timed. The shortest is also the warm-up.
    assert [embedded_texts[query.text] for query in queries] == [5, *[1, 3] * 20]
