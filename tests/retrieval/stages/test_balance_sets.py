import pytest

from docmcp_lab import Lab, balance_sets, bm25

BALANCED = bm25() >> balance_sets(size=1)


@pytest.fixture
def lab(write, tmp_path):
    """Both sets have a page about retries, and that of the larger set matches slightly better."""
    texts = ["Clay kiln job.", f"{'Words. ' * 10}Retry."] * 15
    large_files = {f"{number}.md": f"# Topic {number}\n\n{text}" for number, text in enumerate(texts)}
    lab = Lab(tmp_path / "lab")
    lab.pipeline = bm25()
    lab.add("forge", write(large_files | {"r.md": "# Jobs\n\nRetry a clay kiln job."}, "large"))
    lab.add("clay-kiln-docs", write({"r.md": "# Jobs\n\nRetry a clay kiln job later."}, "small"))
    return lab


def get_first_set(lab, query, pipeline):
    return lab.search(query, pipeline=pipeline)[0].page_id.partition("/")[0]


def test_a_query_that_names_a_library_prefers_its_set(lab):
    pipeline = bm25() >> balance_sets(size=0)
    assert get_first_set(lab, "Clay_Kiln.retry", bm25()) == "forge"
    assert get_first_set(lab, "Clay_Kiln.retry", pipeline) == "clay-kiln-docs"
    for query in ("retry a kiln job", "retry job docs", "clay kilns retry"):
        assert get_first_set(lab, query, pipeline) == "forge"


def test_a_small_set_wins_a_close_call_unless_the_large_one_is_named(lab):
    assert get_first_set(lab, "retry job", bm25()) == "forge"
    assert get_first_set(lab, "retry job", BALANCED) == "clay-kiln-docs"
    assert get_first_set(lab, "forge retry job", BALANCED) == "forge"


def test_a_set_of_one_page_gets_only_a_small_bonus(lab):
    assert get_first_set(lab, "retry job", bm25() >> balance_sets()) == "forge"


def test_a_search_of_one_set_is_unchanged(lab):
    expected_hits = lab.search("forge retry job", set="forge")
    assert lab.search("forge retry job", set="forge", pipeline=BALANCED) == expected_hits
