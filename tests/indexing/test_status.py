import pytest
from click.testing import CliRunner

from docmcp_lab import Lab, bm25
from docmcp_lab.cli import main
from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.records import SetMetadata
from docmcp_lab.sources.source import make_source


@pytest.fixture
def keyword_lab(tmp_path):
    lab = Lab(tmp_path / "keyword-lab")
    lab.pipeline = bm25()
    return lab


def test_a_refused_sync_is_named_in_replies_status_and_audit(keyword_lab, write, serve):
    directory = write({f"{number}.md": f"# Valve {number}\n\nTighten it." for number in range(6)})
    keyword_lab.add("pump", directory)
    for number in range(5):
        (directory / f"{number}.md").unlink()
    with pytest.raises(SourceError):
        keyword_lab.sync()
    agent = serve(keyword_lab)
    for output in (agent.get_text("search_docs", query="valve"), keyword_lab.status(), keyword_lab.audit()):
        assert "would lose 5 of the 6 pages" in str(output)
    keyword_lab.sync(force=True)
    assert "failed" not in f"{agent.get_text('search_docs', query='valve')} {keyword_lab.status()}"


def test_status_names_a_change_of_version(keyword_lab, write):
    for version in ("1.0", "1.1"):
        project = write(
            {"docs/a.md": "Text", "package.json": {"name": "pump", "version": version}}, "project"
        )
        keyword_lab.add("pump", project / "docs")
    assert "1.1 (was 1.0)" in str(keyword_lab.status())


def test_a_set_without_pages_is_listed_and_hides_no_other_set(keyword_lab, write):
    keyword_lab.add("pump", directory := write({"a.md": "Valve"}))
    (directory / "a.md").unlink()
    keyword_lab.sync(force=True)
    assert keyword_lab.status().sets[0].pages == 0
    keyword_lab.add("other", write({"b.md": "Valve"}, "other"))
    assert [hit.page_id for hit in keyword_lab.search("valve")] == ["other/b.md"]


def test_a_version_is_found_with_or_without_its_v(keyword_lab, write):
    keyword_lab.add(
        "pump", write({"a.md": "Fixed in 9.7.1 only.", "b.md": "Fixed in v1.7.9 only.", "c.md": "Fixed."})
    )
    assert [keyword_lab.search(query)[0].page_id for query in ("1.7.9", "v9.7.1")] == [
        "pump/b.md",
        "pump/a.md",
    ]


def test_json_output_omits_the_token_of_a_start_url(tmp_path):
    lab, url = Lab(tmp_path / "own"), "https://docs.example.invalid/?v=2&access_token=s3cret"
    lab.pipeline = bm25()
    with lab.engine.store.begin_write():
        source_data = make_source(url).to_data(tmp_path / "own")
        lab.engine.store.put_set("site", about=SetMetadata(), source=source_data)
    output = CliRunner().invoke(main, ["--lab", str(tmp_path / "own"), "status", "--json"]).output
    assert "docs.example.invalid/?v=2" in output and "s3cret" not in output + repr(lab.sets())
    assert lab.engine.store.list_sets()[0].source["locations"] == [url]
