import json
import math
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from docmcp_lab import (
    NO_CHUNK,
    Lab,
    Pipeline,
    Query,
    Ranking,
    Traits,
    bm25,
    by_heading,
    by_window,
    dense,
    fallback,
    fuse,
    rerank,
    stage,
)
from docmcp_lab.cli.expressions import parse_pipeline
from docmcp_lab.core.errors import InputError, ModelError, StageError
from docmcp_lab.retrieval.query import Filters

BOOST = 2.0
PAGES = {"one": "red apple", "two": "red red cherry", "three": "green pear\n\n# More\n\nripe pear"}


def get_paths(hits):
    return [hit.page_id.removeprefix("t/") for hit in hits]


def compute_log_count(count):
    return math.log1p(count)


@stage
def word_counts(corpus, *, boost=1.0):
    texts = [chunk.text.split() for chunk in corpus.chunks]

    def rank(query):
        return boost * np.array([compute_log_count(text.count(query)) for text in texts])

    return rank


@stage
def uses_global(corpus):
    return lambda query: np.full(len(corpus.pages), BOOST)


@stage
def fixed_scores(corpus, *, scores):
    return lambda query: np.array(scores, float)


@stage
def reversed_order(corpus):
    return lambda query, ranking: ranking.with_scores(-ranking.scores)


@stage
def broken_model(corpus):
    raise ModelError("the model is missing.")


def test_a_pipeline_is_plain_data_that_reads_as_it_was_written():
    text = "fuse(by_window(size=500) >> bm25(k1=0.9), dense(), method='rrf').top(20) >> rerank()"
    pipeline = fuse(by_window(size=500) >> bm25(k1=0.9), dense(), method="rrf").top(20) >> rerank()
    assert repr(pipeline) == text
    assert parse_pipeline(text) == pipeline == Pipeline.from_data(json.loads(json.dumps(pipeline.to_data())))
    assert pipeline != pipeline.top(5)
    assert bm25() >> (rerank() >> rerank(blend=1)) == (bm25() >> rerank()) >> rerank(blend=1)


@pytest.mark.parametrize("text", ["__import__('os').getcwd()", "bm25(", "stage()", "by_heading()", "1 >> 2"])
def test_the_command_line_evaluates_nothing_but_stages(text):
    with pytest.raises(InputError):
        parse_pipeline(text)


def test_a_mistyped_setting_is_named():
    with pytest.raises(StageError, match="Did you mean 'model'"):
        dense(modle="x")


def test_a_users_stage_is_saved_with_its_imports_and_helpers(make_lab):
    lab = make_lab(PAGES)
    lab.pipeline = word_counts(boost=2)
    hits = Lab(lab.engine.settings.lab).search("red")
    assert get_paths(hits) == ["two", "one"]
    assert hits[0].score == pytest.approx(2 * math.log(3))


def test_a_stage_that_uses_a_global_variable_runs_but_is_neither_cached_nor_saved(make_lab, monkeypatch):
    lab = make_lab(PAGES)
    pipeline = uses_global()
    assert lab.engine.get_retriever(pipeline).run(["x"])[0].scores[0] == 2
    monkeypatch.setitem(globals(), "BOOST", 3.0)
    assert lab.engine.get_retriever(pipeline).run(["x"])[0].scores[0] == 3
    with pytest.raises(StageError, match="uses 'BOOST'"):
        pipeline.to_data()


def test_the_engine_folds_chunks_into_pages_and_breaks_ties_by_id(make_lab):
    lab = make_lab(PAGES)
    hits = lab.search("x", pipeline=fixed_scores(scores=[1, 2, 3, 1]))
    assert [(hit.page_id, hit.snippet) for hit in hits] == [
        ("t/three", "ripe pear"),
        ("t/one", "red apple"),
        ("t/two", "red red cherry"),
    ]
    assert get_paths(lab.search("x", pipeline=fixed_scores(scores=[1, 1, 1]).top(2))) == ["one", "three"]


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        (fixed_scores(scores=[1, None, 2]), "NaN"),
        (fixed_scores(scores=[1]), "4 chunks and 3 pages"),
        (reversed_order(), "cannot take 0 inputs"),
        (bm25(bm25(), bm25()), "cannot take 2 inputs"),
        (bm25, "not a pipeline"),
    ],
)
def test_a_broken_contract_is_explained(make_lab, pipeline, message):
    with pytest.raises(StageError, match=message):
        make_lab(PAGES).search("x", pipeline=pipeline)


def test_a_reranker_sees_only_what_top_lets_through(make_lab):
    lab = make_lab(PAGES)
    assert get_paths(lab.search("red", pipeline=bm25() >> reversed_order())) == ["one", "two"]
    assert get_paths(lab.search("red", pipeline=bm25().top(1) >> reversed_order())) == ["two"]


def test_filters_apply_before_the_cut(lab):
    for retriever in (bm25(), dense()):
        hits = lab.search("retry a failed job", pipeline=retriever.top(1), path="releases/")
        assert [hit.page_id for hit in hits] == ["manual/releases/2.0.md"]


def test_limit_only_slices(lab):
    assert lab.search("failed job", limit=3) == lab.search("failed job", limit=15)[:3]


def test_reciprocal_rank_fusion_follows_its_formula(make_lab):
    inputs = fixed_scores(scores=[3, 2, 1]), fixed_scores(scores=[0, 5, 9])
    hits = make_lab(PAGES).search("x", pipeline=fuse(*inputs, method="rrf", weights=[1, 2]))
    assert [hit.score for hit in hits] == pytest.approx([1 / 63 + 2 / 61, 3 / 62, 1 / 61])


def test_score_fusion_ignores_each_inputs_scale(make_lab):
    lab = make_lab(PAGES)
    small, large = (
        fuse(fixed_scores(scores=[3, 2, 1]), fixed_scores(scores=[s, 5 * s, 9 * s])) for s in (1, 1000)
    )
    assert [hit.score for hit in lab.search("x", pipeline=small)] == pytest.approx(
        [hit.score for hit in lab.search("x", pipeline=large)]
    )


def test_inputs_with_different_chunkers_agree_on_the_passage(make_lab):
    lab = make_lab({"long": "# A\n\n" + "filler " * 40 + "\n\n# B\n\n" + "needle " * 30, "other": "hay"})
    pipeline = fuse(by_heading() >> bm25(over="titles"), by_window(size=60) >> bm25())
    assert lab.search("needle", pipeline=pipeline)[0].headings == ("B",)


def test_parallel_inputs_rank_as_sequential_ones_do(lab, queries_file):
    texts = [query.text for query in lab.queries(queries_file)]
    retriever = lab.engine.get_retriever()
    sequential = [retriever.get_page_ids(ranking)[:10] for ranking in retriever.run(texts)]
    with ThreadPoolExecutor(4) as pool:
        assert [[hit.page_id for hit in hits] for hits in pool.map(lab.search, texts)] == sequential


def test_a_users_stage_runs_on_the_thread_that_searches(lab):
    threads = set()

    @stage
    def record_thread(corpus):
        return lambda query: threads.add(threading.current_thread()) or np.ones(len(corpus.pages))

    for _ in range(20):
        lab.search("cancel a job", pipeline=fuse(dense(), record_thread(), bm25()))
    assert threads == {threading.current_thread()}


def test_a_thread_can_search_after_the_main_one_has_ended(lab):
    script = (
        "import sys, threading, docmcp_lab; lab = docmcp_lab.Lab(sys.argv[1]); lab.search('retry');"
        "late = lambda: (threading.main_thread().join(), print(lab.search('cancel a job')[0].page_id));"
        "threading.Thread(target=late).start()"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, lab.engine.settings.lab], text=True)
    assert printed.strip() == lab.search("cancel a job")[0].page_id


def test_an_input_of_a_fusion_can_fall_back(lab):
    no_reranker = rerank(model="sentence-transformers/all-MiniLM-L6-v2")
    fallback_input = fallback(bm25() >> no_reranker, bm25(over="pages"))
    assert lab.search("cancel a job", pipeline=fuse(dense(), fallback_input)).fallbacks


def test_falling_back_shows_in_a_search_and_fails_a_measurement(make_lab):
    lab = make_lab(PAGES)
    pipeline = fallback(broken_model(), bm25(), to="keywords")
    hits = lab.search("apple", pipeline=pipeline)
    assert (get_paths(hits), hits.notes) == (["one"], ("Fell back to keywords: the model is missing.",))
    with pytest.raises(ModelError, match="cannot use a fallback"):
        lab.engine.get_retriever(pipeline).run(["apple"])


def test_cached_results_equal_fresh_ones_until_the_pages_change(lab, docs):
    def run():
        retriever = Lab(lab.engine.settings.lab).engine.get_retriever()
        return retriever.get_page_ids(retriever.run(["zebra crossing"])[0])

    assert run() == run() == [hit.page_id for hit in lab.search("zebra crossing", limit=100)]
    (docs / "zebra.md").write_text("# Zebra crossing")
    lab.sync()
    assert run()[0] == "manual/zebra.md"


def get_service_traits(settings):
    return Traits(needs_service=True, key_variables=(settings["variable"],))


def test_a_users_traits_are_saved_with_the_stage():
    @stage(traits=get_service_traits)
    def declared_by_function(corpus, *, variable="MY_KEY"):
        return lambda query: [1]

    @stage(traits=Traits(deterministic=False))
    def declared_by_value(corpus):
        return lambda query: [1]

    pipeline = Pipeline.from_data(fuse(declared_by_function(), declared_by_value()).to_data())
    assert [item.traits for item in pipeline.inputs] == [
        Traits(needs_service=True, key_variables=("MY_KEY",)),
        Traits(deterministic=False),
    ]
    assert not pipeline.cacheable


def test_a_batch_applies_each_querys_own_filters(lab):
    queries = [Query("retry a failed job", filters=Filters(path)) for path in ("releases/", "reference/", "")]
    retriever = lab.engine.get_retriever()
    for _ in ("computed", "cached"):
        for query, ranking in zip(queries, retriever.run(queries), strict=True):
            assert retriever.get_page_ids(ranking) == [
                hit.page_id for hit in lab.engine.search(query, limit=100)
            ]


def test_a_stage_is_saved_with_public_imports_only():
    @stage
    def first_page(corpus):
        return lambda query: Ranking(np.array([0]), np.array([1.0]), np.array([NO_CHUNK]))

    imports = [line for line in first_page().to_data()["source"] if "docmcp_lab" in line]
    assert imports == ["from docmcp_lab import NO_CHUNK", "from docmcp_lab import Ranking"]


def test_a_stored_stages_internal_imports_are_migrated(make_lab):
    source = """from docmcp_lab.retrieval.ranking import Ranking as R
def old(corpus):
    from docmcp_lab.retrieval.tokenizer import (fold,
        words)
    return lambda query: R([len(words(fold(query)))], [1.0], [-1])"""
    pipeline = Pipeline.from_data({"stage": "old", "settings": {}, "depth": 5, "source": source.splitlines()})
    assert get_paths(make_lab(PAGES).search("two words", pipeline=pipeline)) == ["two"]
    assert "docmcp_lab." not in "".join(pipeline.to_data()["source"])
