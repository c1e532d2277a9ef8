"""Inputs that a fuzzer found."""

from docmcp_lab import by_heading
from docmcp_lab.core.records import Page


def test_a_rule_after_a_full_chunk_makes_no_empty_one():
    page = Page("a", "A", f"# Part\n\n{'word ' * 11}\n\n-----\n")
    assert [passage.body for passage in by_heading(size=50).split(page)] == [" ".join(["word"] * 11)]


def test_carriage_returns_alone_end_fences_and_front_matter():
    text = "---\ntitle: A\n---\n\n## Part\n\n```sh\nrun --now\n```\n"
    (passage,) = by_heading().split(Page("a", "A", text.replace("\n", "\r")))
    assert (passage.headings, passage.body) == (("Part",), "run --now")
