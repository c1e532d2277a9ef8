from docmcp_lab import bm25


def test_a_batch_has_the_hits_of_single_searches_and_the_labels_grades(indexed_lab, queries_file):
    queries = indexed_lab.queries(queries_file)
    table = indexed_lab.search_batch(queries, 3, pipeline=bm25(), path="guide")
    for query in queries:
        hits = indexed_lab.search(query.text, 3, pipeline=bm25(), path="guide")
        assert table[table["id"] == query.id]["page"].tolist() == [hit.page_id for hit in hits]
    expected = {(q.id, f"manual/{label.page}", label.grade) for q in queries for label in q.labels}
    assert set() < set(table.dropna()[["id", "page", "grade"]].itertuples(index=False)) <= expected
    assert indexed_lab.search_batch(["retry", "zebra", "retry"], 1, pipeline=bm25())["id"].tolist() == [
        "0",
        "2",
    ]
