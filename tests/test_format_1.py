"""Files in the first format. Never write them again: every later release must open them as they are."""

import shutil
import tarfile
from pathlib import Path

import pytest

from docmcp_lab import Lab, Label, LabelledQuery, Report, bm25
from docmcp_lab.cli.expressions import parse_pipeline
from docmcp_lab.core.records import Page, Problem, SetMetadata, TocEntry
from docmcp_lab.deploy import installation
from docmcp_lab.indexing.publish import load_stored_sources
from docmcp_lab.sources.source import Source

FILES = Path(__file__).parent / "format-1"
SITE = "https://pump.example/docs/"
BOOSTED_RANKING = ["pump/guide/priming.md", "pump/guide/seals.md", "pump/reference/parts.md"]


@pytest.fixture
def lab(tmp_path):
    return Lab(shutil.copytree(FILES / "lab", tmp_path / "lab"))


@pytest.fixture
def project(tmp_path):
    """Documentation, a lab with a user's stage, a query set, a report and an export: see write_project.py."""
    with tarfile.open(FILES / "project.tar.xz") as archive:
        archive.extractall(tmp_path / "project")
    return tmp_path / "project"


def test_the_lab_opens_whole(lab):
    priming = Page(
        "care/priming",
        "Priming",
        "# Priming\n\n## Größe {#size}\n\nFill the housing with water.\n\n```sh\npump prime --slow\n```\n",
        f"{SITE}care/priming",
        "pump",
        description="Before the first run",
        keywords=("air", "venting"),
        category="care",
        language="en",
        aliases=(f"{SITE}care/priming.md",),
    )
    assert lab.pages() == [
        priming,
        Page("index", "Pump manual", "# Pump manual\n\nStart with [priming](care/priming).\n", SITE, "pump"),
        Page(
            "old", "Old model", "# Old model\n\nFill the housing with oil.\n", "", "pump", deprioritized=True
        ),
    ]
    assert lab.read(priming.aliases[0]) == priming.markdown
    assert lab.sets()[0].about == SetMetadata(
        "Pump manual", "Care and use", ("pump",), "hardware", "en", "2.1"
    )
    assert lab.toc("pump")[1] == TocEntry("Care", "", (TocEntry("Priming", "care/priming"),))
    assert lab.engine.store.get_problems("pump") == [Problem("failed", "care/seals", "it answered 500")]
    lab.trust()
    assert load_stored_sources(lab.engine) == {
        "pump": Source(locations=(SITE,), exclude=("drafts/",), max_pages=50, header_env="PUMP_HEADER")
    }
    assert [stage.name for stage in lab.pipeline.inputs] == ["bm25", "rank_bm25"]
    assert lab.pipeline.depth == 7
    assert lab.search("fill the housing")[0].link == f"{SITE}care/priming#size"


def test_the_query_set_opens_whole_and_scores(lab):
    labels = (
        Label("pump/care/priming", 2, "model", "Fill the housing with water."),
        Label("old", 0, "model"),
    )
    queries = lab.queries(FILES / "queries.jsonl")
    assert list(queries) == [
        LabelledQuery(
            "q1", "fill the housing", labels, ("how-to",), "With water.", (("pump/index", "Start with"),)
        ),
        LabelledQuery("q2", "Größe", (Label(f"{SITE}care/priming", 1, "program"),)),
        LabelledQuery("q3", "warranty", (), ("unanswerable",)),
    ]
    assert lab.compare({"saved": lab.pipeline}, queries).table.loc["saved", "nDCG@10"] == 1


def test_the_report_opens_whole(project):
    report = Report.load(project / "report.json")
    assert report.table["nDCG@10"].round(3).to_dict() == {"bm25": 0.877, "boosted": 1}
    assert (report.baseline, report.best, list(report.sets)) == ("bm25", "boosted", ["pump"])
    assert report.queries == Lab(project / ".docmcp").queries(project / "queries.jsonl")
    assert report.queries[0].labels == (Label("guide/priming.md", 2, "model", "Fill the housing"),)
    report.save_html(project / "report.html")
    assert "boost_guides(boost=3)" in (project / "report.html").read_text("utf-8")


def test_the_export_serves_and_can_be_installed(project, connect):
    assert installation.read_export_name(project / "server") == "pump-docs"
    agent = connect(installation.build_export_command(project / "server"))
    assert agent.search_page_ids("housing") == BOOSTED_RANKING


def test_the_export_is_replaced_and_the_users_files_are_kept(project, connect):
    (project / "server" / "notes.txt").write_text("Deployed on Monday.")
    lab = Lab(project / "new-lab")
    lab.pipeline = bm25()
    lab.add("pump", project / "docs", language="en")
    export = lab.export(project / "server", bm25(), semantic=False)
    assert export.kept == ("notes.txt",)
    assert not (project / "server" / "runtime" / "docmcp_lab" / "retrieval" / "corpus.py").exists()
    assert "pump/drafts/motor.md" in export.ask("motor")


def test_a_users_stage_runs_from_a_lab_a_report_and_an_export(project):
    lab = Lab(project / ".docmcp")
    assert lab.pipeline == bm25()
    assert "def boost_guides" in repr(lab.trust())
    assert repr(lab.pipeline) == "bm25() >> boost_guides(boost=3)"
    pipelines = [
        lab.pipeline,
        Report.load(project / "report.json").pipelines["boosted"],
        parse_pipeline(str(project / "server" / "pipeline.json")),
    ]
    for pipeline in pipelines:
        assert [hit.page_id for hit in lab.search("housing", pipeline=pipeline)] == BOOSTED_RANKING
    assert lab.search("housing", pipeline=bm25())[0].page_id == "pump/reference/parts.md"
    assert [(doc_set.pages, doc_set.about.version) for doc_set in lab.sets()] == [(3, "2.1")]
    assert lab.export(project / "second", semantic=False).check.identical > 0
