import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from docmcp_lab import Query, bm25, by_window, dense, fuse
from docmcp_lab.core.text.tokens import count_tokens
from docmcp_lab.retrieval.index.query_analyzer import QueryAnalyzer
from docmcp_lab.retrieval.passages.blocks import split_blocks, truncate_block

FILLER = "\n\n".join(f"Paragraph {number} describes something else at some length." for number in range(40))


def get_reply(lab, query, max_tokens=400, **options):
    return lab.search(query, max_tokens=max_tokens, **options).to_markdown()


def test_one_page_gives_several_passages_in_document_order(make_lab):
    guide = f"## Lighting\n\nOpen the kiln valve.\n\n## Other\n\n{FILLER}\n\n"
    guide += "## Cooling\n\nClose the kiln valve, the kiln valve."
    lab = make_lab({"guide": guide, "other": FILLER})
    (hit,) = lab.search("kiln valve", max_tokens=200)
    assert [passage.headings for passage in hit.passages] == [("Cooling",), ("Lighting",)]
    assert hit.snippet == hit.passages[0].text
    assert get_reply(lab, "kiln valve", 200).startswith(
        "## t/guide > Lighting\nOpen the kiln valve.\n### Cooling\nClose the kiln valve"
    )


def test_without_a_budget_every_hit_has_a_whole_chunk(make_lab):
    lab = make_lab({"a": "A [kiln](x.md) fires clay.", "b": f"kiln\n\n{FILLER}"})
    for pipeline in (bm25(), bm25(over="pages")):
        hits = lab.search("kiln", pipeline=pipeline)
        assert hits[0].snippet == "A [kiln](x.md) fires clay."
        assert hits[1].snippet.startswith("kiln\n\nParagraph 0")


def test_link_targets_and_repeated_text_cost_no_tokens(make_lab):
    shared = "Preheat the [kiln](https://example.com/a/long/target) before you load it."
    reply = get_reply(make_lab({"a": shared, "b": f"{shared}\n\nGlaze is optional."}), "preheat kiln")
    assert reply.count("Preheat the kiln before you load it.") == 1
    assert "example.com" not in reply


def test_an_error_code_finds_its_row_and_not_its_link(make_lab):
    codes = [f"ERR_KILN_{name}" for name in (f"{a}{b}" for a in "ABCDEFGH" for b in "XYZ")]
    links = "\n".join(f"- [{code}](#{code.lower()})" for code in codes)
    rows = "\n".join(
        f"| {code}    | Fault number {index} has occurred. |" for index, code in enumerate(codes)
    )
    lab = make_lab({"errors": f"{links}\n\n## Codes\n\n| Code | Meaning |\n|---|---|\n{rows}"})
    for index, code in enumerate(codes):
        reply = get_reply(lab, code, 120)
        assert f"| {code} | Fault number {index} has occurred. |" in reply
        assert "| Code | Meaning |" in reply
        assert "- ERR" not in reply
        assert lab.search(code)[0].headings == ("Codes",)


def test_boilerplate_and_lists_of_members_do_not_compete(make_lab):
    pages = {
        f"page{number}": f"Was this page helpful?\n\nKiln fact {number}.\n\n## Members\n\n`kiln`, `clay`"
        for number in range(5)
    }
    reply = get_reply(make_lab(pages), "kiln")
    assert "Kiln fact 4." in reply
    assert "helpful" not in reply and "`clay`" not in reply


def test_a_paragraph_brings_the_code_that_it_announces(make_lab):
    lab = make_lab({"guide": f"{FILLER}\n\nTo light the kiln, run:\n\n```sh\nfire --now\n```\n\n{FILLER}x"})
    assert "To light the kiln, run:\n\n```sh\nfire --now\n```" in get_reply(lab, "light kiln", 150)


def test_omitted_text_between_two_chunks_of_a_section_is_marked(make_lab):
    lab = make_lab({"guide": f"{'Kiln first. ' * 95}\n\n{FILLER}\n\nKiln last."})
    assert re.search(r"Kiln first\.\s+…\n(.*\n)*Kiln last\.", get_reply(lab, "kiln", 400))


def test_a_signature_or_caption_is_never_shown_alone(make_lab):
    page = f"`light_kiln(fuel)`\n\nStarts the burner.\n\n{FILLER}\n\n"
    page += "Edit the kiln file:\n\n`kiln.toml`\n\n```\nhot = 1\n```"
    reply = get_reply(make_lab({"guide": page}), "kiln", 120)
    assert "`light_kiln(fuel)`\nStarts the burner." in reply
    assert "Edit the kiln file:\n\n`kiln.toml`\n\n```\nhot = 1\n```" in reply


def test_long_code_is_cut_at_a_line_with_a_mark_and_closed(make_lab):
    code = "\n".join(f"step_{number}()" for number in range(80))
    reply = get_reply(make_lab({"guide": f"To light the kiln:\n\n```py\n{code}\n```"}), "light kiln", 200)
    assert re.search(r"```py\nstep_0\(\)\n.*step_\d+\(\)\n…\n```", reply, re.DOTALL)


@pytest.mark.parametrize(
    ("parameter_count", "shown"), [(3, "option0: dict"), (8, "option0=None, "), (200, "option0, ")]
)
def test_a_symbols_parameter_comes_with_its_summary_and_signature(make_lab, parameter_count, shown):
    names = [f"option{number}" for number in range(parameter_count)]
    signature = ", ".join(f"{name}: dict[str, int] | None = None" for name in names)
    parameters = "\n".join(f"- {name} : dict\n  An unrelated option." for name in names[:40])
    page = (
        f"Fire a load of pots.\n\n```python\ndef fire({signature})\n```\n\n"
        f"## Parameters\n\n{parameters}\n- soak : int\n  Minutes to hold the peak temperature."
    )
    reply = get_reply(make_lab({"kiln.Kiln.fire": page}), "hold peak temperature", 250)
    assert reply.startswith("## t/kiln.Kiln.fire\nFire a load of pots.")
    assert f"def fire({shown}" in reply
    assert "Minutes to hold the peak temperature." in reply


def test_a_name_that_the_corpus_lacks_is_reported_and_lowers_the_confidence(lab):
    hits = lab.search("aiohttp ClientSession retries")
    assert hits.unknown_words == ("aiohttp", "ClientSession")
    assert "Nowhere in the documentation: aiohttp, ClientSession." in hits.to_markdown()
    assert hits.weak
    assert lab.search("retry a failed job").notes == ()
    question = "twelve workers retry the same failed job every hour, how do I limit attempts using celery"
    assert lab.search(question).unknown_words == ("celery",)


def test_a_hand_built_pipeline_has_a_confidence(lab):
    pipeline = fuse(bm25(), dense())
    assert lab.search("retry a failed job", pipeline=pipeline).confidence > 0.5
    assert lab.search("which wine goes with fish", pipeline=pipeline).weak


@pytest.mark.parametrize("pipeline", [bm25(), bm25(over="pages"), by_window(size=90) >> bm25()])
def test_every_reply_keeps_its_budget(lab, queries_file, pipeline):
    for query in lab.queries(queries_file):
        for max_tokens in (90, 200, 600):
            assert count_tokens(get_reply(lab, query.text, max_tokens, pipeline=pipeline)) <= max_tokens


LINES = st.sampled_from(
    ["", "word é", "- item", "  more", "```", "~~~py", "| a | b |", "|-|-|", "> quote", "1. x"]
)


@given(st.lists(LINES, max_size=25))
def test_blocks_keep_every_word_and_close_every_fence(lines):
    markdown = "\n".join(lines)
    blocks = split_blocks(markdown)
    text = "\n".join(block.text for block in blocks)
    for word in ("word", "item", "more", "quote"):
        assert text.count(word) == markdown.count(word)
    for block in blocks:
        assert block.size == len(block.text.encode())
        assert not block.is_code or block.text.rpartition("\n")[2].startswith(block.text[:3])


@given(st.text("aé \n", min_size=1, max_size=200), st.integers(0, 100), st.booleans())
def test_a_truncated_block_fits_and_shows_the_cut(text, max_bytes, is_code):
    for block in split_blocks(f"```\n{text}\n```" if is_code else text):
        if prefix := truncate_block(block, max_bytes):
            assert prefix.size <= max_bytes
            assert prefix.text.endswith("…\n```" if is_code else "…")


def test_an_ordinary_word_that_a_small_corpus_lacks_is_not_counted_as_a_name(lab):
    retriever = lab.engine.get_retriever().prepare()
    analyze = QueryAnalyzer(retriever.corpus)
    assert analyze(retriever.create_context(Query("halt a job"))).unknown_share == 0
    assert analyze(retriever.create_context(Query("stop a KubeJob"))).unknown_share > 0


def test_a_later_part_of_a_list_item_names_the_item(make_lab):
    filler = " ".join(f"Sentence {number} is about something else." for number in range(24))
    page = f"- low_heat : bool\n  {filler} The glaze cracks when the kiln cools too fast, so wait."
    reply = get_reply(make_lab({"a": page}), "glaze cracks", 190)
    assert "- low_heat : bool … Sentence" in reply and "The glaze cracks" in reply
