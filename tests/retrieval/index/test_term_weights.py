import pytest

from docmcp_lab import Lab, bm25, proximity
from docmcp_lab.retrieval.index import term_weights
from docmcp_lab.retrieval.index.building import segments

PIPELINES = [bm25(), bm25(over="pages"), bm25() >> proximity()]


def create_lab(directory, source_directories):
    lab = Lab(directory)
    lab.pipeline = bm25()
    for source_directory in source_directories:
        lab.add(source_directory.name, source_directory)
    return lab


@pytest.fixture
def source_directories(write):
    """In the lab, "crack" is more frequent than "glaze". In the set `pottery`, it is much rarer."""
    pottery = {f"p{number}.md": f"Kiln glaze p{number}." for number in range(20)}
    metalwork = {f"m{number}.md": f"Anvil crack m{number}." for number in range(22)}
    return write(pottery | {"repair.md": "Kiln crack pot."}, "pottery"), write(metalwork, "metalwork")


def test_another_set_does_not_change_the_best_page_of_a_set(source_directories, tmp_path, monkeypatch):
    monkeypatch.setattr(term_weights, "_PRIOR_UNIT_COUNT", 5)  # In proportion to these small sets.
    lab = create_lab(tmp_path / "lab", source_directories)
    for pipeline in PIPELINES:
        for sets in ("pottery", None):
            hits = lab.search("kiln glaze crack", set=sets, pipeline=pipeline)
            assert hits[0].page_id == "pottery/repair.md", (pipeline, sets)
        assert not lab.search("zebra", pipeline=pipeline)


def test_scores_do_not_depend_on_the_segments_of_a_set(source_directories, write, tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "MIN_SEGMENT_SIZE", 0)
    lab = create_lab(tmp_path / "lab", source_directories)
    write({"p0.md": "Kiln shelf crack.", "new.md": "Glaze anvil."}, "pottery")
    lab.sync("pottery")
    assert len(lab.engine.get_retriever().corpus.segments) > 2
    scores, expected = (
        {hit.page_id: hit.score for hit in item.search("glaze crack", 100)}
        for item in (lab, create_lab(tmp_path / "rebuilt", source_directories))
    )
    assert scores == pytest.approx(expected)
