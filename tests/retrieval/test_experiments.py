"""Rewriters, users' chunkers, further phrasings and rescoring."""

import json

import numpy as np
import pytest

from docmcp_lab import (
    ChunkVectors,
    Pipeline,
    StageError,
    Traits,
    bm25,
    chunker,
    dense,
    fuse,
    proximity,
    rewriter,
    stage,
)

PAGES = {
    "kiln": "Preheat the kiln.\n\n## Cooling\n\nLet it cool.\n\nUnload it later.",
    "oven": "An oven bakes bread.",
    "clay": "Clay goes into the kiln, a kiln for clay.",
}


@rewriter
def add_synonyms(query, *, synonym="kiln"):
    return [query.replace("oven", synonym)]


@chunker
def by_paragraph(page, *, separator="\n\n"):
    return page.markdown.split(separator)


def get_titles(hits):
    return [hit.title for hit in hits]


def test_a_rewriter_searches_as_further_phrasings_do(make_lab):
    lab = make_lab(PAGES)
    hits = lab.search("oven", pipeline=add_synonyms() >> bm25())
    assert set(get_titles(hits)) == {"oven", "kiln", "clay"}
    assert hits == lab.search("oven", also=["kiln"], pipeline=bm25())


@pytest.mark.parametrize(
    ("pipeline", "text"),
    [
        (add_synonyms() >> bm25() >> proximity(), "add_synonyms() >> bm25() >> proximity()"),
        (add_synonyms() >> (bm25() >> proximity()), "add_synonyms() >> (bm25() >> proximity())"),
        (
            add_synonyms(synonym="x") >> add_synonyms() >> bm25(),
            "add_synonyms(synonym='x') >> add_synonyms() >> bm25()",
        ),
        (by_paragraph() >> add_synonyms() >> bm25(), "add_synonyms() >> by_paragraph() >> bm25()"),
        (
            add_synonyms() >> by_paragraph(separator=".") >> bm25(),
            "add_synonyms() >> by_paragraph(separator='.') >> bm25()",
        ),
    ],
)
def test_rewriters_and_chunkers_are_saved_as_they_were_written(make_lab, pipeline, text):
    loaded = Pipeline.from_data(json.loads(json.dumps(pipeline.to_data())))
    assert (loaded, repr(loaded)) == (pipeline, text)
    assert "clay" in get_titles(make_lab(PAGES).search("oven", pipeline=loaded))


def test_a_rewriters_phrasings_are_cached_for_a_query_set(make_lab, tmp_path):
    @rewriter
    def log_call(query, *, directory):
        with open(f"{directory}/calls.log", "a") as file:  # noqa: PTH123
            file.write("call\n")
        return "kiln"

    engine = make_lab(PAGES).engine
    for retriever in (bm25(), bm25(k1=2)):
        engine.get_retriever(log_call(directory=tmp_path) >> retriever).run(["oven"])
    assert (tmp_path / "calls.log").read_text() == "call\n"


def test_an_expensive_stage_runs_once_for_all_phrasings(make_lab):
    texts = []

    @stage(traits=Traits(expensive=True))
    def record_query(corpus):
        return lambda query, ranking: texts.append((query, len(ranking.pages))) or ranking

    make_lab(PAGES).search("oven", also=["kiln", "clay"], pipeline=bm25() >> record_query())
    assert texts == [("oven", 3)]


def test_a_users_chunks_are_searched_with_their_headings(make_lab):
    (hit,) = make_lab(PAGES).search("unload", pipeline=by_paragraph() >> bm25())
    assert (hit.snippet, hit.headings, hit.anchor) == ("Unload it later.", ("Cooling",), "cooling")


def test_a_redefined_chunker_does_not_reuse_the_old_chunks(make_lab):
    lab = make_lab(PAGES)

    @chunker
    def split_page(page):
        return [page.markdown]

    assert lab.search("unload", pipeline=split_page() >> bm25())[0].snippet == PAGES["kiln"]

    @chunker
    def split_page(page):
        return page.markdown.splitlines()

    assert lab.search("unload", pipeline=split_page() >> bm25())[0].snippet == "Unload it later."


def test_misuse_is_explained(make_lab):
    lab = make_lab(PAGES)

    @chunker
    def return_text(page):
        return page.markdown

    @rewriter
    def return_number(query):
        return 7

    for build, message in (
        (lambda: return_text() >> bm25(), "must return a list of strings"),
        (lambda: return_number() >> bm25(), "must return a list of strings"),
        (add_synonyms, "must precede one pipeline"),
        (lambda: bm25() >> add_synonyms(), "must come first"),
    ):
        with pytest.raises(StageError, match=message):
            lab.search("oven", pipeline=build())


def test_an_export_with_a_rewriter_and_a_chunker_ranks_as_the_lab(make_lab, tmp_path):
    pipeline = add_synonyms() >> by_paragraph() >> bm25()
    server = make_lab(PAGES).export(tmp_path / "server", pipeline, queries=["oven", "unload"], semantic=False)
    assert server.check.identical == server.check.searches
    assert "Preheat the kiln." in server.ask("oven")


def test_a_retriever_rescores_exactly_its_inputs_pages(lab):
    query = "what happens to a job that keeps failing"
    candidates = [hit.page_id for hit in lab.search(query, 5, pipeline=dense())]
    by_keywords = [
        hit.page_id for hit in lab.search(query, 100, pipeline=bm25()) if hit.page_id in candidates
    ]
    rescored = [hit.page_id for hit in lab.search(query, 100, pipeline=dense().top(5) >> bm25())]
    assert rescored == by_keywords + [page for page in candidates if page not in by_keywords]
    assert len(lab.search("xylophone", pipeline=dense().top(5) >> bm25())) == 5
    assert len(lab.search(query, pipeline=bm25().top(3) >> dense())) == 3


def test_a_stage_may_return_scores_by_page_id(make_lab):
    @stage
    def score_by_id(corpus, *, scores):
        return lambda query: scores

    lab = make_lab(PAGES)
    assert get_titles(lab.search("x", pipeline=score_by_id(scores={"t/oven": 1, "t/clay": 2}))) == [
        "clay",
        "oven",
    ]
    assert not lab.search("x", pipeline=score_by_id(scores={}))
    with pytest.raises(StageError, match="no page's id"):
        lab.search("x", pipeline=score_by_id(scores={"oven": 1}))


def test_an_input_of_weight_zero_chooses_no_passage(make_lab):
    @stage
    def prefer_first_chunks(corpus):
        return lambda query: 1 / np.arange(1, len(corpus.chunks) + 1)

    pipeline = fuse(prefer_first_chunks(), bm25(), weights=[0, 1])
    assert make_lab(PAGES).search("unload", pipeline=pipeline)[0].headings == ("Cooling",)


def test_a_users_stage_has_the_vectors_of_dense_also_in_an_export(lab, tmp_path):
    @stage
    def cosine(corpus):
        vectors = ChunkVectors(corpus)
        matrix = vectors[:]
        return lambda query: matrix @ vectors.embed_query(query)

    own, built_in = (lab.search("stop a job", pipeline=pipeline) for pipeline in (cosine(), dense()))
    assert [hit.page_id for hit in own] == [hit.page_id for hit in built_in]
    assert [hit.score for hit in own] == pytest.approx([hit.score for hit in built_in], abs=1e-5)
    check = lab.export(tmp_path / "server", cosine(), queries=["stop a job"]).check
    assert check.identical == check.searches
