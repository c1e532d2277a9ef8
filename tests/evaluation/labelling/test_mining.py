import pytest

from docmcp_lab.core.errors import InputError
from docmcp_lab.evaluation.held_out import get_held_out_engine
from docmcp_lab.evaluation.queries.files import load_queries

ANSWER = "Set the option in the configuration file and restart every process."
TARGET_PAGES = {
    "guide/re tries.md": f"# Retries\n\n## Exponential backoff\n\n{ANSWER}",
    "other.md": "# Other\n\nText.",
}
DESCRIPTIVE_LINK = "[survive flaky networks](re%20tries.md)"


def mine_labels(lab):
    return {query.text: query.labels[0].page for query in lab.mine_queries()}


@pytest.mark.parametrize(
    "link",
    [
        DESCRIPTIVE_LINK,
        "[survive **flaky** `networks`](../guide/re%20tries.html#top)",
        '[survive flaky networks](/guide/re%20tries "Title")',
        "[survive flaky networks][r]\n\n[R]: re%20tries.md",
        f"| a |\n|---|\n| {DESCRIPTIVE_LINK} |",
    ],
)
def test_link_text_becomes_a_query_for_the_linked_page(make_lab, link):
    lab = make_lab(TARGET_PAGES | {"guide/a.md": f"# A\n\n{link}"})
    assert mine_labels(lab) == {"survive flaky networks": "t/guide/re tries.md"}
    assert not get_held_out_engine(lab.engine, lab.mine_queries()).search("flaky")


@pytest.mark.parametrize(
    "markup",
    [
        "[here](re%20tries.md) and [read the full guide](re%20tries.md)",
        "[timeouts are explained here](re%20tries.md)",
        "[Exponential backoff](re%20tries.md)",
        "[guide/lost-jobs](re%20tries.md)",
        "[Table 12.30](re%20tries.md), [Abbildung F.27](re%20tries.md), [Appendix K](re%20tries.md)",
        "[Section 14.25.11, Exponential backoff](re%20tries.md)",
        "![diagram of lost jobs](re%20tries.md)",
        "`[lost jobs](re%20tries.md)`\n\n```\n[lost jobs](re%20tries.md)\n```",
        "[lost jobs](#top), [lost jobs](b.md), [lost jobs](missing.md), [lost jobs](http://[bad)",
        "[lost jobs](https://example.org/other.md)",
        "[lost jobs](re%20tries.md) and [lost job](../other.md)",
    ],
)
def test_non_descriptive_links_are_dropped(make_lab, markup):
    lab = make_lab(
        TARGET_PAGES | {"guide/a.md": f"# A\n\n{DESCRIPTIVE_LINK}", "guide/b.md": f"# B\n\n{markup}"}
    )
    assert list(mine_labels(lab)) == ["survive flaky networks"]


def test_a_link_on_many_pages_is_boilerplate(make_lab):
    lab = make_lab(
        TARGET_PAGES | {f"guide/{number}.md": f"# Page {number}\n\n{DESCRIPTIVE_LINK}" for number in range(6)}
    )
    with pytest.raises(InputError, match=r"boilerplate links \(6\).*lab.label"):
        lab.mine_queries()


def test_a_question_heading_is_held_out_wherever_it_is_repeated(make_lab):
    question = "Why does drain hang forever?"
    lab = make_lab(
        {
            "faq.md": f"# FAQ\n\n## 1. Why does `drain` hang forever?\n\n{ANSWER}\n\n"
            f"## What next?\n\n{ANSWER}\n\n## Can queues span several regions?\n",
            "index.md": f"# Contents\n\n- [{question}](faq.md)",
            "n/17.md": f"# How to rotate broker passwords\n\n{ANSWER}",
            "purge-stale-locks.md": f"# How do I purge stale locks?\n\n{ANSWER}",
        }
    )
    assert mine_labels(lab) == {question: "t/faq.md", "How to rotate broker passwords": "t/n/17.md"}
    held_out_engine = get_held_out_engine(lab.engine, lab.mine_queries())
    assert not held_out_engine.search("drain hang forever rotate broker passwords")
    assert len(held_out_engine.search("restart")) == 3


def test_samples_are_seeded_stratified_by_page_and_survive_saving(make_lab, tmp_path):
    faq = "".join(f"## Why does pump {number} leak oil?\n\n{ANSWER}\n\n" for number in range(30))
    lab = make_lab(TARGET_PAGES | {"guide/a.md": f"# A\n\n{DESCRIPTIVE_LINK}", "faq.md": f"# FAQ\n\n{faq}"})
    assert lab.mine_queries(2).tags == {"link": 1, "heading": 1}
    queries = lab.mine_queries(5)
    assert queries == lab.mine_queries(5) != lab.mine_queries(5, seed=1)
    assert load_queries(queries.save(tmp_path / "mined.jsonl").path) == queries
    assert {label.by for query in queries for label in query.labels} == {"program"}
    with pytest.raises(InputError, match="n must be an integer >= 1, got 0"):
        lab.mine_queries(0)


def test_a_set_without_mined_queries_is_reported(make_lab, tmp_path):
    lab = make_lab(TARGET_PAGES | {"guide/a.md": f"# A\n\n{DESCRIPTIVE_LINK}"})
    (tmp_path / "api.md").write_text("# connect\n\nOpens a connection.")
    lab.add("api", tmp_path / "api.md")
    assert "no queries for api (no descriptive links" in repr(lab.mine_queries())
