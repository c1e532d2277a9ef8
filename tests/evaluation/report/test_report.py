import errno
import io
import json
import os
from dataclasses import replace
from pathlib import Path

import ir_measures
import pytest
import pytrec_eval
from click.testing import CliRunner
from pandas.testing import assert_frame_equal
from selectolax.lexbor import LexborHTMLParser

from docmcp_lab import DocmcpError, Label, LabelledQuery, Report, bm25, fuse, stage, trec_run
from docmcp_lab.cli import main

MARKUP = r"_<script>$\oops{$"


@stage
def backwards(corpus):
    return lambda query, ranking: ranking.with_scores(-ranking.scores)


@pytest.fixture(scope="module")
def report(indexed_lab, queries_file):
    hostile = LabelledQuery("<script> 1", f"{MARKUP} job", (Label("index.md"), Label(MARKUP)), (MARKUP,))
    pipelines = {MARKUP: bm25() >> backwards(), "fused": fuse(bm25(), bm25(over="titles"))}
    return indexed_lab.compare(pipelines, indexed_lab.queries(queries_file) + [hostile])  # noqa: RUF005


def test_a_saved_report_loads_and_reruns(report, indexed_lab, tmp_path):
    report.save(tmp_path / "report.json")
    loaded = Report.load(tmp_path / "report.json")
    assert_frame_equal(loaded.table, report.table)
    assert (repr(loaded), loaded.stale, loaded.queries) == (repr(report), report.stale, report.queries)
    rerun = indexed_lab.compare(loaded.pipelines, loaded.queries, set=list(loaded.sets))
    assert_frame_equal(rerun.per_query, report.per_query)


def test_reading_a_report_runs_no_stage(report, tmp_path):
    report.save(path := tmp_path / "report.json")
    data = json.loads(path.read_bytes())
    data["results"][MARKUP]["pipeline"]["source"] = ["raise SystemExit"]
    path.write_text(json.dumps(data))
    assert Report.load(path).verdict == report.verdict


@pytest.mark.parametrize(
    ("content", "message"), [('{"format": 99}', "newer"), ('{"format": 1', "damaged"), ("[]", "not a saved")]
)
def test_other_files_are_refused(tmp_path, content, message):
    (tmp_path / "report.json").write_text(content)
    with pytest.raises(DocmcpError, match=message):
        Report.load(tmp_path / "report.json")


def test_trec_files_give_other_tools_the_same_scores(report, indexed_lab, tmp_path):
    report.save_trec(tmp_path)
    qrels = list(ir_measures.read_trec_qrels(str(tmp_path / "qrels.txt")))
    for name, file in zip(report.results, sorted(tmp_path.glob("*.run")), strict=True):
        expected = (ir_measures.nDCG @ 10).calc_aggregate(qrels, ir_measures.read_trec_run(str(file)))
        assert expected == pytest.approx(report.table.loc[name, "nDCG@10"])
    assert [query.text for query in indexed_lab.queries(tmp_path)] == [query.text for query in report.scored]


def test_the_page_is_self_contained_and_markup_stays_text(report, tmp_path):
    report.save_html(tmp_path / "report.html")
    page = LexborHTMLParser((tmp_path / "report.html").read_text("utf-8"))
    assert [node.attributes["src"][:22] for node in page.css("[src], [href]")] == [
        "data:image/png;base64,"
    ] * 5
    for document in (page, LexborHTMLParser(report._repr_html_())):
        assert not document.css("script")
        assert MARKUP in [cell.text() for cell in document.css("td")]
        assert report.verdict in document.text()


def test_plots_draw_the_tables_numbers(report):
    bars = report.plot().axes[0].patches
    assert [bar.get_width() for bar in bars] == sorted(report.table["nDCG@10"], reverse=True)
    for kind, step, column in (("depth", 10, "R@10"), ("tokens", 1000, "answer@1000")):
        drawn = [dict(line.get_xydata())[step] for line in report.plot(kind).axes[0].lines]
        assert sorted(drawn) == sorted(report.table[column])
    legend = report.plot("differences").axes[0].get_legend().get_texts()
    assert legend[0].get_text() == f"fused is better on {report.table.loc['fused', 'wins']}"
    assert report.plot()._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(DocmcpError, match="Use leaderboard, latency"):
        report.plot("pie")


@pytest.mark.parametrize(("seconds", "points"), [(1.0, 2), (1e-9, 1)])
def test_the_frontier_leaves_out_what_is_slower_and_worse(report, seconds, points):
    timed = replace(
        report, results={**report.results, "fused": replace(report.results["fused"], seconds=[seconds])}
    )
    assert len(timed.plot("latency").axes[0].lines[-1].get_xdata()) == points


def test_the_verdict_points_to_a_faster_equal_but_not_to_a_faster_loser(report):
    slow, worse = (
        replace(report.results["fused"], seconds=[3.0]),
        replace(report.results[MARKUP], seconds=[0.1]),
    )
    results = {"slow": slow, "quick": replace(slow, seconds=[1.0]), MARKUP: worse}
    assert replace(report, results=results).verdict.endswith("quick is 3 times as fast.")


def test_equal_scores_have_no_highest_and_long_names_stay_distinct(report):
    names = [f"{'fuse(bm25(), dense()) >> ' * 4}{middle}{' >> rerank()' * 4}" for middle in "ab"]
    twins = replace(report, results=dict.fromkeys(names, report.results["fused"]), baseline=names[0])
    assert "score the same" in twins.verdict and "highest" not in twins.verdict
    labels = replace(twins, baseline=names[0]).plot().axes[0].get_yticklabels()
    assert len({label.get_text() for label in labels}) == 2


def test_a_report_explains_each_lost_query_with_and_without_its_lab(report, tmp_path):
    losses = report.diagnose(MARKUP, against="fused")
    assert len(losses) == report.table.loc["fused", "wins"]
    assert "backwards() moved the page down from rank 1" in losses["explanation"][0]
    assert losses["explanation"][0] in LexborHTMLParser(losses._repr_html_()).text()
    report.save(tmp_path / "report.json")
    stored = Report.load(tmp_path / "report.json").diagnose(MARKUP, against="fused")
    assert stored[["id", "page", "rank"]].equals(losses[["id", "page", "rank"]])


def test_the_best_name_stands_for_its_pipeline(report, lab):
    lab.pipeline = report.best
    assert lab.pipeline == report.pipelines["fused"]


def test_trec_files_keep_a_query_without_results(indexed_lab, tmp_path):
    queries = [
        LabelledQuery(f"a,{text}", text, (Label("guide/retries.md"),)) for text in ("backoff", "zebra")
    ]
    report = indexed_lab.compare({"k": bm25()}, queries)
    report.save_trec(tmp_path)
    with (tmp_path / "qrels.txt").open() as qrels, (tmp_path / "1-k.run").open() as run:
        evaluator = pytrec_eval.RelevanceEvaluator(pytrec_eval.parse_qrel(qrels), {"ndcg_cut_10"})
        expected = [
            scores["ndcg_cut_10"] for scores in evaluator.evaluate(pytrec_eval.parse_run(run)).values()
        ]
    assert expected == pytest.approx(report.per_query["k"].tolist())
    rerun = indexed_lab.compare({"k": trec_run(tmp_path / "1-k.run")}, tmp_path)
    assert rerun.per_query.equals(report.per_query)


def test_trec_files_replace_earlier_output_but_never_the_users_labels(report, indexed_lab, tmp_path):
    (tmp_path / "qrels.txt").write_text("1 0 a.md 1\n")
    with pytest.raises(DocmcpError, match="your own labels"):
        report.save_trec(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["1 0 a.md 1\n"]
    for _ in range(2):
        report.save_trec(tmp_path / "runs")
    with pytest.raises(DocmcpError, match="your own labels"):
        indexed_lab.compare({"k": bm25()}, tmp_path / "runs").save_trec(tmp_path / "runs")


@pytest.fixture
def bench(indexed_lab, queries_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = ["--lab", str(indexed_lab.engine.settings.lab), "bench", str(queries_file)]
    return lambda *arguments: CliRunner().invoke(main, [*start, *arguments], catch_exceptions=False)


def test_bench_prints_json_and_writes_files(bench, tmp_path):
    files = ("--html", "out/r.html", "--plot", "out/r.png", "--trec", "out")
    result = bench("--pipeline", "bm25(k1=2)", "--json", *files)
    assert json.loads(result.stdout)["table"]["bm25(k1=2)"]["nDCG@10"] > 0.5
    assert {file.suffix for file in (tmp_path / "out").iterdir()} == {".html", ".png", ".run", ".tsv", ".txt"}


def test_bench_exits_non_zero_only_on_a_significant_regression(bench):
    assert bench("--pipeline", "k=bm25()", "--save", "old.json").exit_code == 0
    assert bench("--against", "old.json").exit_code == 0
    assert bench("--against", "old.json", "--pipeline", "k=bm25(b=0.1)").exit_code == 0
    worse = bench("--against", "old.json", "--pipeline", "k=bm25(pairs=True).top(1)", "--save", "old.json")
    assert (worse.exit_code, "REGRESSION" in worse.stdout) == (3, True)
    assert Report.load("old.json").pipelines["k"].depth == 100
    assert bench("--against", "old.json", "--pipeline", "k=dense()").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--pipeline", "a=bm25()", "--pipeline", "a=dense()"], "unique name"),
        (["--save", "queries.jsonl"], "must end in .json"),
        (["--plot", "chart.doc"], "must end in .png"),
        (["--against", "missing.json"], "Cannot open the report"),
        (["--ragas-model", "m"], "--ragas-llm"),
    ],
)
def test_bench_refuses_bad_options(bench, arguments, message):
    result = bench(*arguments)
    assert (result.exit_code, message in result.stderr) == (1, True)


def test_a_failed_plot_leaves_the_previous_picture(bench, tmp_path, monkeypatch):
    class FileOnFullDisk(io.FileIO):
        def write(self, data):
            super().write(data[:4])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def open_file(path, mode="r", *arguments, **options):
        is_picture = "w" in mode and Path(path).resolve().parent == tmp_path.resolve()
        return FileOnFullDisk(path, "w") if is_picture else real_open(path, mode, *arguments, **options)

    real_open = open
    (tmp_path / "old.png").write_bytes(b"previous")
    for name in ("builtins.open", "io.open"):
        monkeypatch.setattr(name, open_file)
    result = bench("--pipeline", "grep()", "--plot", "old.png")
    assert (tmp_path / "old.png").read_bytes() == b"previous"
    assert result.exit_code == 1 and "old.png is full" in result.output
