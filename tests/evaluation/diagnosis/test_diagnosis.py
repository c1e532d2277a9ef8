from dataclasses import replace

import pytest
from selectolax.lexbor import LexborHTMLParser

from docmcp_lab import Traits, bm25, dense, fallback, fuse, stage
from docmcp_lab.core.errors import InputError
from docmcp_lab.core.records import Problem, SetMetadata
from docmcp_lab.evaluation.diagnosis.side_by_side import highlight_matches
from docmcp_lab.evaluation.queries.query_set import Label, LabelledQuery, QuerySet

QUERY, PAGE = "retry a failed job with max_attempts", "guide/retries.md"


@stage
def backwards(corpus):
    return lambda query, ranking: ranking.with_scores(-ranking.scores)


def get_candidate_traits(settings):
    return Traits(candidate_count=settings["candidates"])


@stage(traits=get_candidate_traits)
def without_first(corpus, *, candidates=100):
    return lambda query, ranking: ranking.take(slice(1, candidates))


def search_page_ids(lab, pipeline, query=QUERY):
    return [hit.page_id for hit in lab.search(query, 100, pipeline=pipeline)]


def test_each_stage_has_the_rank_that_it_gives_alone(indexed_lab):
    arms, page = (dense(), bm25(), bm25(over="titles")), "manual/guide/dead-letters.md"
    diagnosis = indexed_lab.diagnose(QUERY, page, pipeline=fuse(*arms))
    runs = [search_page_ids(indexed_lab, pipeline) for pipeline in (*arms, fuse(*arms))]
    assert [step.rank for step in diagnosis.stages] == [
        run.index(page) + 1 if page in run else None for run in runs
    ]
    assert diagnosis.cause == "found" and "bm25(over='titles')" in repr(diagnosis)


@pytest.mark.parametrize(
    ("index", "pipeline", "cause", "words"),
    [
        (3, bm25(), "outranked", "at rank 4"),
        (3, fuse(bm25()).top(2), "outranked", "reached rank 4 in bm25()"),
        (3, (bm25() >> backwards() >> backwards()).top(2), "outranked", "too low to be passed on"),
        (3, bm25() >> without_first(candidates=3), "outranked", "reached rank 4"),
        (3, bm25().top(3), "not retrieved", "No retriever"),
        (0, bm25() >> backwards(), "dropped", "backwards() moved the page down from rank 1"),
        (0, bm25() >> without_first(), "dropped", "without_first() removed the page"),
        (0, fuse(bm25() >> without_first(), bm25(over="titles", pairs=True)), "dropped", "without_first()"),
        (3, fallback(bm25().top(1), dense()), "not retrieved", "No retriever"),
    ],
)
def test_a_loss_is_attributed_to_the_stage_that_caused_it(indexed_lab, index, pipeline, cause, words):
    diagnosis = indexed_lab.diagnose(
        QUERY, search_page_ids(indexed_lab, bm25())[index], pipeline=pipeline, limit=2
    )
    assert (diagnosis.cause, words in diagnosis.explanation) == (cause, True), diagnosis


def test_the_words_that_a_page_lacks_are_named(indexed_lab):
    diagnosis = indexed_lab.diagnose("what is a walrus", PAGE, pipeline=bm25())
    assert diagnosis.cause == "not retrieved" and diagnosis.explanation.endswith("words 'walrus'.")


def test_a_page_that_was_never_ingested_comes_with_the_reason(lab, docs):
    (docs / "guide" / "legal.md").write_text("# Third party licenses\n\nMIT.\n")
    lab.sync()
    skipped = lab.diagnose("licence", "manual/guide/legal.md")
    assert skipped.cause == "never ingested" and "skipped guide/legal.md" in skipped.explanation
    assert "Near matches: manual/guide/retries.md" in lab.diagnose(QUERY, "guide/retrys.md").explanation

    problems = [
        Problem("failed", "api/jobs", "the server answered 500"),
        Problem("incomplete", "", "page limit"),
    ]
    with lab.engine.store.begin_write():
        lab.engine.store.put_set("manual", about=SetMetadata(), source={}, problems=problems)
    assert "answered 500" in lab.diagnose(QUERY, "https://example.org/api/jobs.html").explanation
    assert "incomplete: page limit" in lab.diagnose(QUERY, "api/other").explanation


def test_filters_are_named(lab, docs):
    assert "path='reference'" in lab.diagnose(QUERY, PAGE, path="reference").explanation
    lab.add("other", docs / "releases")
    assert lab.diagnose(QUERY, PAGE, set="other").cause == "filtered out"
    store = lab.engine.store
    with store.begin_write():
        store.put_page("manual", replace(store.get_page(f"manual/{PAGE}"), deprioritized=True))
        store.put_set("manual", about=SetMetadata(), source={})
    options = {"set": "manual", "pipeline": bm25()}
    assert "deprioritised" in lab.diagnose(QUERY, PAGE, **options).explanation
    assert lab.diagnose(QUERY, PAGE, include_deprioritized=True, **options).cause == "found"


def test_a_query_set_gives_a_row_for_each_miss(indexed_lab):
    labels = {
        "fine": Label(PAGE, quote="the pause between attempts doubles"),
        "cut": Label(PAGE, quote="words from a tab that was never opened"),
        "gone": Label("guide/removed.md"),
        "judged": Label("guide/security.md", grade=0),
    }
    queries = QuerySet(
        LabelledQuery(name, "pause between attempts", (label,)) for name, label in labels.items()
    )
    table = indexed_lab.diagnose(queries)
    assert dict(zip(table["id"], table["cause"], strict=True)) == {
        "cut": "lost in extraction",
        "gone": "never ingested",
    }
    assert indexed_lab.diagnose(queries[1], f"manual/{PAGE}").cause == "lost in extraction"
    both = LabelledQuery("both", "pause between attempts", (labels["fine"], labels["gone"]))
    assert indexed_lab.diagnose(both).page == "guide/removed.md"
    assert indexed_lab.diagnose(queries[:1]).empty
    with pytest.raises(InputError, match="Which page"):
        indexed_lab.diagnose(QUERY)


def test_side_by_side_shows_both_rankings_and_marks_the_relevant_page(indexed_lab):
    a, b = bm25(), bm25() >> backwards()
    result = indexed_lab.side_by_side(LabelledQuery("q", QUERY, (Label(PAGE),)), a, b, limit=2)
    cells = LexborHTMLParser(result._repr_html_()).css("td:not(td td)")
    assert all(cell.css_first("div").text() for cell in cells)
    assert [cell.css_first("code").text() for cell in cells[::2]] == search_page_ids(indexed_lab, a)[:2]
    assert [cell.css_first("code").text() for cell in cells[1::2]] == search_page_ids(indexed_lab, b)[:2]
    assert [">relevant<" in cell.html for cell in cells] == [True, False, False, False]
    assert f"rank {len(search_page_ids(indexed_lab, a))} in the other" in cells[0].text()
    assert f"1. manual/{PAGE}" in repr(result)
    assert f"The relevant page manual/{PAGE} is at rank {len(search_page_ids(indexed_lab, a))}." in repr(
        result
    )


@pytest.mark.parametrize(
    ("text", "query", "html"),
    [
        ("It retries the job", "retry the", "It <mark>retries</mark> the job"),
        ("call useLayoutEffect()", "layout", "call <mark>useLayoutEffect</mark>()"),
        ("设置缓存过期时间", "缓存过期", "设置<mark>缓存过期</mark>时间"),
        ("use with a lock", "with", "use <mark>with</mark> a lock"),
        ("<b> & amp", "amp lt", "&lt;b&gt; &amp; <mark>amp</mark>"),
    ],
)
def test_highlighting(text, query, html):
    assert highlight_matches(text, query) == html


def test_markup_in_pages_and_queries_stays_text(lab, docs):
    markup = "<img src=x onerror=alert(1)><script>alert(1)</script>"
    (docs / "markup.md").write_text(f"# Alert `{markup}`\n\n`{markup}`\n")
    lab.sync()
    for result in (
        lab.side_by_side(markup, bm25(), dense()),
        lab.diagnose(markup, "markup.md"),
        lab.diagnose("a", markup),
    ):
        page = LexborHTMLParser(result._repr_html_())
        assert markup in page.text() and not page.css("img, script")


def test_text_that_a_query_holds_out_is_not_searched(lab):
    leaked_text = "The pause between attempts doubles each time"
    query = LabelledQuery("q", "pause doubles", (Label(PAGE, quote=leaked_text),))
    assert lab.diagnose(query, pipeline=bm25()).cause == "found"
    assert (
        lab.diagnose(replace(query, held_out=((PAGE, leaked_text),)), pipeline=bm25()).cause
        == "not retrieved"
    )


def test_a_found_page_whose_quote_is_not_in_the_reply_is_a_miss(indexed_lab):
    query = LabelledQuery(
        "q", "pause between attempts", (Label(PAGE, quote="The pause between attempts doubles each time"),)
    )
    assert indexed_lab.diagnose(query).cause == "found"
    assert "Examined: the lab's pipeline, default_pipeline()" in repr(indexed_lab.diagnose(query))
    misses = indexed_lab.diagnose([query], max_tokens=8)
    assert misses["cause"].tolist() == ["not in reply"]
    text = LexborHTMLParser(misses._repr_html_()).text()
    assert misses["explanation"][0] in text and "the lab's pipeline" in text
