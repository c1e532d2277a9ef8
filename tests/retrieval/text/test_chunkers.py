import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from docmcp_lab import by_heading, by_window
from docmcp_lab.core.errors import InputError
from docmcp_lab.core.records import Page
from docmcp_lab.core.text.markdown import parse_blocks
from docmcp_lab.retrieval.index.chunks import Chunk
from docmcp_lab.retrieval.text.plain_text import extract_plain_text


def split(markdown, chunker=None):
    return (chunker or by_heading()).split(Page("p.md", "Title", markdown))


def test_chunks_carry_their_heading_path_and_anchor():
    chunks = split("# Title\n\nintro\n\n## Set up\n\n### On Linux {#linux}\n\nrun it\n\n## Use\n\nuse it\n")
    assert [(chunk.headings, chunk.anchor, chunk.markdown) for chunk in chunks] == [
        ((), "", "intro"),
        (("Set up", "On Linux"), "linux", "run it"),
        (("Use",), "use", "use it"),
    ]


def test_each_piece_of_a_long_table_keeps_the_header_row():
    rows = [f"| option_{number} | what option number {number} is good for |" for number in range(80)]
    chunks = split("| Name | Meaning |\n|---|---|\n" + "\n".join(rows))
    assert len(chunks) > 2
    assert all(chunk.markdown.startswith("| Name | Meaning |\n|---|---|\n") for chunk in chunks)
    assert [line for chunk in chunks for line in chunk.markdown.splitlines()[2:]] == rows


@pytest.mark.parametrize("fence", ["```", "````", "~~~"])
def test_each_piece_of_a_long_code_block_is_fenced(fence):
    lines = [f"    # step {number}: call_{number}()" for number in range(300)]
    chunks = split(f"{fence}python\n" + "\n".join(lines) + f"\n{fence}\n")
    assert len(chunks) > 2
    pieces = [chunk.markdown.splitlines() for chunk in chunks]
    assert all((piece[0], piece[-1]) == (f"{fence}python", fence) for piece in pieces)
    assert [line for piece in pieces for line in piece[1:-1]] == lines


def test_an_empty_page_still_has_a_chunk():
    assert len(split("")) == len(split("", by_window())) == 1


def test_indexed_text_has_the_words_without_the_markup():
    text = extract_plain_text(
        'See [the guide](https://x.org/a_(b)) <a id="z"></a><Tab title="pip">**now**</Tab> `<br>`'
    )
    assert text == "See the guide pip now `<br>`"
    assert extract_plain_text("Returns List<String> or <name>") == "Returns List<String> or <name>"


@st.composite
def pages(draw):
    """Markdown in which every word is distinct."""
    numbers = iter(range(10**6))

    def lines(form):
        sizes = draw(st.lists(st.integers(1, 40), min_size=1, max_size=8))
        return "".join(form.format(" ".join(f"w{next(numbers)}" for _ in range(size))) for size in sizes)

    makers = [
        lambda: f"{'#' * draw(st.integers(1, 4))} w{next(numbers)}\n",
        lambda: lines("{}.\n"),
        lambda: lines("- {}\n"),
        lambda: "```py\n" + lines("# {}\n") + "```\n",
        lambda: "| head |\n|---|\n" + lines("| {} |\n"),
    ]
    return "\n".join(make() for make in draw(st.lists(st.sampled_from(makers), max_size=8)))


@given(pages(), st.integers(60, 400))
def test_no_word_is_lost_and_fences_stay_closed(markdown, size):
    chunks = split(markdown, by_heading(size=size))
    indexed = " ".join(f"{' '.join(chunk.headings)} {chunk.body}" for chunk in chunks)
    assert set(re.findall(r"w\d+", indexed)) == set(re.findall(r"w\d+", markdown))
    assert [chunk.start for chunk in chunks] == sorted(chunk.start for chunk in chunks)
    for chunk in chunks:
        assert len(chunk.body) <= 4 * size + 20
        assert parse_blocks(f"{chunk.markdown}\n\n# next")[-1].kind == "heading"


@given(st.text(max_size=400), st.integers(50, 120), st.integers(0, 25))
def test_windows_cover_the_page(markdown, size, overlap):
    first, *rest = split(markdown, by_window(size=size, overlap=overlap))
    assert first.markdown + "".join(chunk.markdown[overlap:] for chunk in rest) == markdown


def test_an_unusable_size_is_refused():
    with pytest.raises(InputError, match="overlap of at most half"):
        by_window(size=100, overlap=100)


@pytest.mark.parametrize(
    ("path", "trail"),
    [
        ("faq.md", "FAQ"),
        ("user-guide/job_queues/faq.md", "user guide job queues > FAQ"),
        ("v2.1/serve/3.x/faq.md", "serve > FAQ"),
        ("https://example.com/serve/faq.html#a/b", "serve > FAQ"),
        ("a/b/c/d/e/faq.md", "b c d e > FAQ"),
    ],
)
def test_indexed_text_opens_with_the_nearest_folders(path, trail):
    assert Chunk(0, f"docs/{path}", "FAQ", (), "", "*Why?*", "Why?").text == f"{trail}\nWhy?"
