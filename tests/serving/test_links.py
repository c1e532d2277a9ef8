import re

import pytest

from docmcp_lab import Lab, bm25

FILLER = "\n\n".join(f"Paragraph {number} is about nothing in particular." for number in range(700))
FILES = {
    "guide/start here.md": (
        "# Start\n\nSee [hooks](../reference/Hooks.md#preparsing), [below](#end), [gone](missing.md) and "
        "[a site](https://example.com/x).\n\n```md\n[kept](../reference/Hooks.md)\n```\n\n## End\n\nDone.\n"
    ),
    "reference/Hooks.md": (
        f"# Hooks\n\nBack to the [start](../guide/start%20here.md).\n\n{FILLER}\n\n"
        '<a id="pre-handler"></a>\n\n## Before the handler\n\nRuns last.\n\n'
        "## preParsing\n\nRuns before the body is parsed.\n\n"
        "## Settings\n\n`body_limit` (integer)\n\nThe most bytes.\n\n"
        "`idle_timeout` (integer)\n\nCloses quiet sockets.\n"
    ),
}


@pytest.fixture
def agent(serve, write, tmp_path):
    lab = Lab(tmp_path / "lab")
    lab.pipeline = bm25()
    lab.add("docs", write(FILES))
    return serve(lab)


def test_every_link_to_a_stored_page_can_be_read(agent):
    reply = agent.get_text("read_doc", path="guide/start here.md")
    assert re.findall(r"\]\((.*?)\)", reply) == [
        "docs/reference/Hooks.md#preparsing",
        "docs/guide/start%20here.md#end",
        "https://example.com/x",
        "../reference/Hooks.md",
    ]
    assert ", gone and" in reply
    assert agent.get_text("read_doc", path="docs/reference/Hooks.md#preparsing").startswith("## preParsing")
    assert agent.get_text("read_doc", path="docs/guide/start%20here.md#end") == reply
    assert agent.get_text("read_doc", path="./Hooks.md#preparsing").startswith("## preParsing")


def test_an_html_anchor_and_a_defined_term_select_their_text(agent):
    assert agent.get_text("read_doc", path="reference/Hooks.md#pre-handler").startswith(
        "## Before the handler"
    )
    assert agent.get_text("read_doc", path="reference/Hooks.md", section="idle_timeout").startswith(
        "`idle_timeout`"
    )


def test_an_unknown_anchor_is_reported(agent):
    assert "no section 'nope'" in agent.get_error("read_doc", path="reference/Hooks.md#nope")
    assert "has no anchor 'nope'" in agent.get_text("read_doc", path="guide/start here.md#nope")


def test_a_query_selects_the_passages_of_a_long_page(agent):
    reply = agent.get_text("read_doc", path="reference/Hooks.md", query="closing quiet sockets")
    assert "Closes quiet sockets." in reply and "Paragraph 300" not in reply
    assert agent.get_text("read_doc", path="guide/start here.md", query="done").startswith("# Start")
