"""Names and words are found however they are punctuated, escaped or inflected."""

import base64
import tracemalloc

import pytest

from docmcp_lab import Lab, bm25, by_heading, definitions
from docmcp_lab.core.records import Page
from docmcp_lab.retrieval.text.tokenizer import split_phrase

REFERENCE = {
    "??": "This operator returns its right operand if the left one is null.",
    "Operators": "An operator joins two operands. Write `a && b`, x => y or `%`.",
    "@key": "Marks a field.",
    "key": "Returns the key of an entry.",
    "save": "Writes a record.",
    "save!": "Writes a record, or raises.",
    "valid?": "Checks a record.",
}


@pytest.mark.parametrize(
    ("query", "title"),
    [("?? operator", "??"), ("&&", "Operators"), ("=>", "Operators"), ("%", "Operators"), ("@key", "@key")],
)
def test_bm25_finds_operators_and_sigils(make_lab, query, title):
    assert make_lab(REFERENCE).search(query, pipeline=bm25())[0].title == title


def test_a_name_finds_its_exact_spelling_first_and_other_sigils_next(make_lab):
    lab = make_lab(REFERENCE)
    expected = {
        "save": ["save", "save!"],
        "save!": ["save!", "save"],
        "key": ["key", "@key"],
        "valid": ["valid?"],
    }
    for query, titles in expected.items():
        assert [hit.title for hit in lab.search(query, pipeline=definitions())] == titles


def test_the_end_of_a_sentence_is_no_part_of_a_name():
    assert split_phrase("Is valid? slow? Use `save!` now!") == ["Is", "valid?", "slow", "Use", "save!", "now"]


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("الكتاب", "افتح الكِتَابَ الآن"),
        ("שלום", "שָׁלוֹם עוֹלָם"),
        ("замок", "Откройте за\u0301мок ключом"),
        ("값이", "값을 저장합니다"),
        ("값", "값에서는 공백을 뺍니다"),
        ("鍵が", "鍵を作る"),
        ("pool_size", r"Set pool\_size to limit the connections."),
        ("trace_id", "Send GET /spans/<trace_id> to read it."),
        ("source", "Run cp <source> out."),
        ("name", "Run DROP <table name> once."),
    ],
)
def test_a_word_is_found_in_another_written_form(make_lab, query, text):
    lab = make_lab({"first": "The pool has a size.", "second": text})
    assert lab.search(query, pipeline=bm25())[0].title == "second"


def test_html_tags_are_not_indexed(make_lab):
    lab = make_lab({"page": '<table class="wide"><thead><tr><th>Cell</th></tr></thead></table><br />'})
    assert lab.engine.get_retriever().corpus.chunks[0].body == "Cell"


def test_front_matter_aliases_are_searched_unless_they_are_url_paths(tmp_path):
    (directory := tmp_path / "notes").mkdir()
    (directory / "other.md").write_text("# Minutes\n\nNobody has read the guide yet.")
    (directory / "page.md").write_text(
        "---\naliases: [on-call guide, CI/CD, /old/redirect/]\n---\n# Paging\n"
    )
    lab = Lab(tmp_path / "lab")
    lab.pipeline = bm25()
    lab.add("notes", directory)
    titles = [[hit.title for hit in lab.search(query)] for query in ("guide", "CI", "redirect")]
    assert titles == [["Paging", "Minutes"], ["Paging"], []]


@pytest.mark.parametrize("template", ["![plot]({})", '<img src="{}">', "[plot]: {}"])
def test_an_embedded_image_is_chunked_in_little_memory(template):
    url = "data:image/png;base64," + base64.b64encode(bytes(range(256)) * 2000).decode()
    page = Page("page", "Plots", f"Before.\n\n{template.format(url)}\n\nAfter.")
    tracemalloc.start()
    try:
        spans = by_heading().split(page)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert " ".join(span.body for span in spans).replace(" plot", "") == "Before. After."
    assert peak_bytes < 10 * len(url)
