import sqlite3
from contextlib import closing
from dataclasses import replace

from docmcp_lab import bm25
from docmcp_lab.evaluation.held_out import MAX_COPIES, get_held_out_engine
from docmcp_lab.evaluation.queries.query_set import Label, LabelledQuery, QuerySet

LINK = "[holding area for failed work](dead-letters.md)"


def holding_out(text, page="guide/retries.md"):
    return [LabelledQuery("q", "holding area", held_out=((page, text),))]


def cached(lab, condition="1"):
    with closing(sqlite3.connect(lab.engine.settings.lab / "cache.sqlite")) as cache:
        return cache.execute(f"SELECT count(*) FROM entries WHERE {condition}").fetchone()[0]


def list_copies(lab):
    return list(lab.engine.settings.lab.glob("indexes/*/held-out/*"))


def test_with_nothing_to_hold_out_the_engine_is_the_labs(indexed_lab):
    engine = indexed_lab.engine
    assert get_held_out_engine(engine, [LabelledQuery("q", "retries")]) is engine
    assert get_held_out_engine(engine, holding_out(LINK, "no/such/page.md")) is engine


def test_the_text_is_gone_from_the_copy_alone(lab):
    derived = get_held_out_engine(lab.engine, holding_out(LINK))
    assert lab.search("holding area", pipeline=bm25())[0].page_id == "manual/guide/retries.md"
    assert "manual/guide/retries.md" not in [h.page_id for h in derived.search("holding", pipeline=bm25())]
    assert derived.store.list_titles(["manual"]) == lab.engine.store.list_titles(["manual"])
    assert get_held_out_engine(derived, holding_out(LINK)) is derived


def test_only_the_changed_chunk_is_embedded(lab):
    vectors = "length(value) = 2 * 384"
    before = cached(lab, vectors)
    get_held_out_engine(lab.engine, holding_out(LINK)).get_retriever().prepare()
    assert cached(lab, vectors) == before + 1


def test_the_chosen_pipeline_is_the_labs(lab):
    derived = get_held_out_engine(lab.engine, holding_out(LINK))
    derived.set_pipeline(bm25(k1=2))
    assert lab.pipeline == derived.pipeline == bm25(k1=2)


def test_copies_are_reused_and_do_not_pile_up(lab):
    first = get_held_out_engine(lab.engine, holding_out(LINK)).settings.lab
    for word in ("pause", "jitter", "attempt", "exception"):
        get_held_out_engine(lab.engine, holding_out(word))
        assert get_held_out_engine(lab.engine, holding_out(LINK)).settings.lab == first
    assert len(list_copies(lab)) == MAX_COPIES


def test_a_sync_replaces_the_copy_and_a_removal_leaves_nothing(lab, indexed_lab, docs):
    lab.engine.cache.delete_by_owner(
        [indexed_lab.engine.get_retriever().corpus.snapshot.name]
    )  # other tests' results
    get_held_out_engine(lab.engine, holding_out(LINK)).get_retriever(bm25()).run(["jobs"])
    (docs / "new.md").write_text("# Zebras\n\nStripes.")
    lab.sync()
    assert not list_copies(lab)
    derived = get_held_out_engine(lab.engine, holding_out(LINK))
    assert len(derived.get_retriever(bm25()).run(["zebras"])[0].pages) == 1
    lab.remove("manual")
    assert not list_copies(lab)
    assert cached(lab) == 0


def test_a_comparison_cannot_see_the_held_out_text(lab):
    label = Label("guide/retries.md")
    visible = LabelledQuery("q", "holding", (label,))
    hidden = replace(visible, held_out=((label.page, LINK),))
    scores = [lab.compare({"a": bm25()}, QuerySet([query])).table["R@10"]["a"] for query in (visible, hidden)]
    assert scores == [1, 0]
