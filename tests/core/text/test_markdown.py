import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from docmcp_lab.core.text.markdown import format_code_block, parse_blocks, parse_headings
from docmcp_lab.core.text.markdown_rules import _match_table_extent

LINES = [
    "# A",
    "## B {#b}",
    "text",
    "",
    "```",
    "````py",
    "~~~",
    "    ```",
    "| a |",
    "|---|",
    "- x",
    "---",
    "> q",
]
documents = st.builds(
    str.join, st.sampled_from(["\n", "\r\n", "\r"]), st.lists(st.sampled_from(LINES) | st.text())
)


@given(documents)
def test_blocks_cover_the_text_exactly(markdown):
    assert "".join(markdown[block.start : block.end] for block in parse_blocks(markdown)) == markdown


@pytest.mark.parametrize(
    "fence",
    [
        "```\n# comment\n```",
        "~~~sh\n# comment\n~~~",
        "````md\n```\n# comment\n```\n````",
        "<Tab>\n    ```sh\n# comment\n    ```\n</Tab>",
        "1. Step\n\n   ```\n   # comment\n   ```",
        "    # comment",
    ],
)
def test_a_comment_in_code_is_not_a_heading(fence):
    assert [heading.title for heading in parse_headings(f"# Before\n\n{fence}\n\n# After\n")] == [
        "Before",
        "After",
    ]


@pytest.mark.parametrize(
    ("line", "title", "anchor"),
    [
        ("## C#", "C#", "c"),
        ("## Install¶", "Install", "install"),
        ("## Install [¶](#install)", "Install", "install"),
        ("## The `run()` call {#run}", "The run() call", "run"),
        ("Setext\n------", "Setext", "setext"),
    ],
)
def test_heading_titles_and_anchors(line, title, anchor):
    assert [(heading.title, heading.anchor) for heading in parse_headings(line)] == [(title, anchor)]


def test_repeated_headings_get_distinct_anchors():
    assert [heading.anchor for heading in parse_headings("# Use\n# Use\n")] == ["use", "use-1"]


def test_front_matter_is_not_a_heading():
    assert [block.kind for block in parse_blocks("---\ntitle: x\n---\ntext")] == ["front_matter", "text"]


@given(documents)
def test_fenced_code_is_one_block(code):
    assert [block.kind for block in parse_blocks(format_code_block(code))] == ["fence"]


@given(
    st.lists(st.sampled_from(["a|b\n", "-|-\n", "\n", "# h\n", "> ", "- ", "    ", "```\n", "x\n", "---\n"]))
)
def test_tables_end_where_the_parsers_own_rule_ends_them(lines):
    def get_table_extents(parser):
        return [
            token.map for token in parser.parse("a|b\n-|-\n" + "".join(lines)) if token.type == "table_open"
        ]

    reference_parser, patched_parser = (MarkdownIt("commonmark").enable("table") for _ in range(2))
    patched_parser.block.ruler.at("table", _match_table_extent, {"alt": ["paragraph", "reference"]})
    assert get_table_extents(patched_parser) == get_table_extents(reference_parser)
