from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from docmcp_lab import DocmcpError, Label, LabelledQuery, QuerySet
from docmcp_lab.evaluation.queries.files import load_queries
from docmcp_lab.evaluation.queries.qrels import resolve_qrels

texts = st.text(min_size=1).map(str.strip).filter(lambda text: text and not text.startswith("#"))
labels = st.builds(Label, texts, st.integers(0, 3), st.sampled_from(["", "person", "model"]), texts)
queries = st.builds(
    LabelledQuery,
    texts,
    texts,
    st.lists(labels, max_size=3, unique=True).map(tuple),
    st.sampled_from([(), ("a, b", "c")]),
    texts,
    st.lists(st.tuples(texts, st.text()), max_size=2, unique=True).map(tuple),
    st.lists(texts, max_size=2, unique=True).map(tuple),
)


@given(st.lists(queries, max_size=4, unique_by=lambda query: query.id))
def test_a_saved_set_reads_back_the_same(tmp_path_factory, query_list):
    saved = QuerySet(query_list).save(tmp_path_factory.getbasetemp() / "round-trip.jsonl")
    assert load_queries(saved.path) == saved
    assert saved.path.read_bytes().count(b"\n") == len(query_list)


@pytest.mark.parametrize(
    "directory", sorted((Path(__file__).parents[3] / "eval_sets").glob("*/")), ids=lambda f: f.name
)
def test_saving_a_shipped_set_changes_no_line(directory, tmp_path):
    loaded = load_queries(directory)
    assert loaded.save(tmp_path / "copy.jsonl").path.read_text("utf-8") == loaded.path.read_text("utf-8")


def test_parts_sums_and_tags(queries_file):
    query_set = load_queries(queries_file)
    assert query_set[:5] + query_set[3:] == query_set
    assert query_set[:5].path is None
    assert [query.id for query in query_set[:1] + QuerySet([replace(query_set[0], text="other")])] == [
        "q1",
        "q1-2",
    ]
    assert [query.id for query in query_set.tagged("unanswerable")] == ["q19", "q20"]
    assert "20 queries (18 labelled, 2 unanswerable)" in repr(query_set)
    assert query_set.table.loc[0, ["page", "grade", "by"]].tolist() == ["guide/cancelling.md", 2, "model"]
    with pytest.raises(DocmcpError, match="The tags are: task"):
        query_set.tagged("tsak")


def test_a_spreadsheet_is_never_overwritten_with_jsonl(tmp_path):
    with pytest.raises(DocmcpError, match=r"must end in \.jsonl"):
        QuerySet().save(tmp_path / "labels.csv")


def test_markup_stays_text():
    assert "<script>" not in QuerySet([LabelledQuery("1", "<script>", tags=("<script>",))])._repr_html_()


def make_query(id, *labels, tags=()):
    return LabelledQuery(id, "text", labels, tags)


def test_each_kind_of_query_is_told_apart(indexed_lab):
    qrels = resolve_qrels(
        [
            make_query("scored", Label("index.md"), Label("manual/index.md", 2), Label("gone.md")),
            make_query("orphaned", Label("moved.md"), tags=("unanswerable",)),
            make_query("unanswerable", Label("index.md", 0), tags=("Unanswerable",)),
            make_query("unlabelled", Label("index.md", 0)),
        ],
        indexed_lab.engine.store,
    )
    assert qrels.grades == [{"manual/index.md": 2}]
    assert qrels.stale == (("scored", "gone.md"), ("orphaned", "moved.md"))
    for kind in ("orphaned", "unanswerable", "unlabelled"):
        assert [query.id for query in getattr(qrels, kind)] == [kind]


def test_a_persons_label_replaces_a_models(indexed_lab):
    query = make_query(
        "q", Label("index.md", 2, "model"), Label("index", 0, "person"), Label("guide/install")
    )
    assert resolve_qrels([query], indexed_lab.engine.store).grades == [
        {"manual/index.md": 0, "manual/guide/install.md": 1}
    ]


@pytest.mark.parametrize(
    ("labels", "message"), [([Label("gone.md")], r"gone\.md.*manual/"), ([], "Label some")]
)
def test_nothing_to_score_is_an_error(indexed_lab, labels, message):
    with pytest.raises(DocmcpError, match=message):
        resolve_qrels([make_query("q", *labels)], indexed_lab.engine.store)


def test_a_label_that_fits_two_sets_asks_for_one(lab, docs):
    lab.add("copy", docs)
    query = make_query("q", Label("index.md"))
    with pytest.raises(DocmcpError, match=r"copy/index\.md, manual/index\.md.*set="):
        resolve_qrels([query], lab.engine.store)
    assert resolve_qrels([query], lab.engine.store, "copy").grades == [{"copy/index.md": 1}]


@given(st.lists(st.integers(0, 30), min_size=2, max_size=60).filter(lambda pages: len(set(pages)) > 1))
def test_split_partitions_the_queries_and_keeps_a_pages_queries_together(pages):
    query_set = QuerySet(make_query(str(index), Label(f"{page}.md")) for index, page in enumerate(pages))
    first, rest = query_set.split(0.3)
    assert first and rest and sorted(query.id for query in first + rest) == sorted(q.id for q in query_set)
    assert not {query.labels for query in first} & {query.labels for query in rest}
    assert abs(len(first) - 0.3 * len(pages)) <= max(map(pages.count, pages))
    assert query_set.split(0.3) == (first, rest)
