"""The demo's own logic, on a small manual. The quickstart notebook takes the same steps on pandas."""

import json
import subprocess
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest
from click.testing import CliRunner
from hatchling.builders.wheel import WheelBuilder

from docmcp_lab import Lab, bm25, definitions
from docmcp_lab.cli import demo, main
from docmcp_lab.evaluation import baselines
from docmcp_lab.evaluation.answers import holds
from docmcp_lab.evaluation.queries.files import load_queries
from docmcp_lab.sources.packages.ecosystems import read_package
from docmcp_lab.sources.source import make_source

ROOT = Path(__file__).parents[1]


def test_the_winner_is_served_and_stale_labels_are_reported(docs, queries_file, tmp_path, monkeypatch):
    (docs / "guide" / "scheduling.md").unlink()
    monkeypatch.setattr(demo, "SOURCE", docs)
    monkeypatch.setattr(demo, "QUERIES", queries_file)
    monkeypatch.setenv("DOCMCP_LAB", str(tmp_path / "own"))
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["demo", "--ask", "cancel a job", "--json"], catch_exceptions=False)

    output = json.loads(result.stdout)
    report, export = output["report"], output["export"]
    assert report["best"] == max(report["table"], key=lambda name: report["table"][name]["nDCG@10"])
    assert "default" not in report["beaten"]
    assert "Exporting default " in result.stderr
    assert 0 < report["table"]["default"]["answer@500"] <= report["table"]["default"]["answer@2000"]
    assert {label["page"] for label in report["stale"]} == {"guide/scheduling.md"}
    assert export["check"]["identical"] == export["check"]["searches"] > 0
    assert export["claude_add"].startswith("claude mcp add ")
    assert (tmp_path / "demo" / "server" / "server.py").is_file()
    assert "guide/cancelling.md" in output["answer"]
    assert Lab(tmp_path / "demo" / "lab").sets()
    assert not (tmp_path / "own").exists()


def test_a_default_that_is_beaten_is_not_exported(docs, queries_file, tmp_path, monkeypatch):
    pipelines = {"default": definitions(), "bm25": bm25()}
    monkeypatch.setattr(baselines, "get_baseline_pipelines", lambda: pipelines)
    monkeypatch.setattr(demo, "SOURCE", docs)
    monkeypatch.setattr(demo, "QUERIES", queries_file)
    result = CliRunner().invoke(main, ["demo", str(tmp_path / "demo")], catch_exceptions=False)
    assert "answer@2000" in result.stdout
    assert "Exporting bm25 as" in result.stdout and "Pipeline: bm25()" in result.stdout


def test_a_wheel_holds_the_demos_queries(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    command = [sys.executable, "-c", "from docmcp_lab.cli.demo import QUERIES; print(QUERIES)"]
    queries_path = Path(subprocess.check_output(command, cwd=tmp_path, text=True).strip())
    assert queries_path.is_relative_to(tmp_path)
    assert load_queries(queries_path) == load_queries(ROOT / "eval_sets" / "pandas-api")


@pytest.mark.skipif(version("pandas") != "3.1.2", reason="the labels are for pandas 3.1.2")
def test_every_label_of_the_demo_names_a_page_that_holds_its_quote(tmp_path):
    pages = {page.path: page.markdown for page in read_package(make_source("pkg:pandas"), tmp_path).pages}
    labels = [label for query in load_queries(demo.QUERIES) for label in query.labels]
    assert len(labels) > 150
    assert [label for label in labels if not holds(pages[label.page], label.quote)] == []
