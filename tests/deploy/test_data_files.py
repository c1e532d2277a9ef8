import shutil
import sys
from pathlib import Path

import pytest

from docmcp_lab import DocmcpError, Lab, bm25, stage


@stage
def keep_listed(corpus, *, list_file=""):
    paths = {"README.md", *Path("lists/base.txt").read_text().split(), *Path(list_file).read_text().split()}
    return lambda query: [float(page.path in paths) for page in corpus.pages]


@stage
def keep_listed_at_home(corpus):
    paths = (Path.home() / "extra.txt").read_text().split()
    return lambda query: [float(page.path in paths) for page in corpus.pages]


@pytest.fixture
def lab(docs, tmp_path, monkeypatch):
    (tmp_path / "project" / "lists").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    Path("README.md").write_text("A constant names this file, but no stage opens it.")
    Path("lists/base.txt").write_text("retries.md")
    (tmp_path / "extra.txt").write_text("workers.md")
    lab = Lab(tmp_path / "lab")
    lab.pipeline = bm25()
    lab.add("guide", docs / "guide")
    return lab


def test_data_files_must_be_included_and_then_work_elsewhere(lab, tmp_path, connect):
    pipeline, options = keep_listed(list_file=tmp_path / "extra.txt"), {"semantic": False, "queries": ["a"]}
    for files, missing in (([], "extra.txt"), ([tmp_path / "extra.txt"], "lists/base.txt")):
        with pytest.raises(DocmcpError, match=f"keep_listed reads .*{missing}.*--file"):
            lab.export("out", pipeline, files=files, **options)
    lab.export("out", pipeline, files=["lists", tmp_path / "extra.txt"], **options)
    moved = shutil.move("out", tmp_path / "moved")
    shutil.rmtree("lists")
    (tmp_path / "extra.txt").unlink()
    agent = connect([sys.executable, moved / "server.py"])
    assert sorted(agent.search_page_ids("jobs")) == ["guide/retries.md", "guide/workers.md"]
    shutil.rmtree(moved / "lists")
    agent = connect([sys.executable, moved / "server.py"])
    assert "base.txt" in agent.get_error("search_docs", query="jobs")


def test_check_fails_if_the_stage_reads_the_original_file(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(DocmcpError, match=r"extra\.txt by an absolute path"):
        lab.export("out", keep_listed_at_home(), files="~/extra.txt", semantic=False, queries=["a"])
