import json
import shutil

import pytest
from click.testing import CliRunner

from docmcp_lab import DocmcpError, Lab, bm25, remote, stage
from docmcp_lab.cli import main
from docmcp_lab.deploy.export_check import CheckResult
from docmcp_lab.deploy.options import merge_options


@stage
def reverse_order(corpus):
    return lambda query, ranking: ranking.with_scores(1 / ranking.scores)


@pytest.fixture
def lab(docs, tmp_path, monkeypatch):
    # test_export.py covers the check, which starts a server.
    monkeypatch.setattr("docmcp_lab.deploy.export.check_export", lambda *_: CheckResult(0, 0, None))
    lab = Lab(tmp_path / "lab")
    lab.pipeline = bm25()
    lab.add("guide", docs / "guide")
    lab.add("private", docs / "reference")
    return lab


def remove_recorded_options(directory):
    manifest = json.loads((directory / "export.json").read_text())
    del manifest["options"]
    (directory / "export.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("is_recorded", [True, False])
def test_reexport_reuses_every_option(lab, tmp_path, is_recorded):
    options = {"set": "guide", "tools": "get_toc", "name": "mine", "semantic": False, "containers": True}
    first = lab.export(tmp_path / "out", bm25(over="titles"), **options)
    if not is_recorded:
        remove_recorded_options(first.folder)
    result = CliRunner().invoke(main, [f"--lab={tmp_path}/lab", "export", str(first.folder), "--json"])
    second = json.loads(result.stdout)
    assert (second["name"], second["sets"], second["pages"]) == ("mine", ["guide"], first.pages)
    assert second["tools"] == ["search_docs", "get_toc"] and "over='titles'" in second["pipeline"]
    assert second["reused"] == ["pipeline", "sets", "tools", "name", "semantic", "containers"]
    assert (first.folder / "Dockerfile").exists() and not (first.folder / "models").exists()


def test_an_argument_overrides_one_option_and_reset_discards_all(lab, tmp_path):
    lab.export(tmp_path / "out", bm25() >> reverse_order(), set="guide", semantic=False, containers=True)
    second = lab.export(tmp_path / "out", containers=False)
    assert "reverse_order" in second.pipeline and not (second.folder / "Dockerfile").exists()
    third = lab.export(tmp_path / "out", semantic=False, reset=True)
    assert (third.pipeline, third.sets, third.reused) == ("bm25()", ("guide", "private"), ())
    lab.pipeline = bm25(over="titles")
    assert lab.export(tmp_path / "out").pipeline == repr(lab.pipeline)


def test_code_or_a_service_in_someone_elses_export_is_not_loaded(lab, tmp_path, monkeypatch):
    directory = lab.export(tmp_path / "out", bm25() >> reverse_order(), semantic=False).folder
    monkeypatch.setenv("DOCMCP_CONFIG_DIR", str(tmp_path / "other user"))
    with pytest.raises(DocmcpError, match=r"no record.*pipeline\.json"):
        lab.export(directory)
    copy = shutil.copytree(directory, tmp_path / "copy")
    (copy / "pipeline.json").write_text(json.dumps(remote(url="http://127.0.0.1").to_data()))
    with pytest.raises(DocmcpError, match="no record"):
        merge_options(copy, {})
    lab.export(directory, directory / "pipeline.json")
    assert "reverse_order" in lab.export(directory).pipeline
