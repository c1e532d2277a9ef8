"""Whatever a file holds, a reader gives pages or names the cause."""

import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from docmcp_lab.core.errors import SourceError
from docmcp_lab.core.text.markdown import format_code_block
from docmcp_lab.sources.formats.front_matter import build_markdown_page
from docmcp_lab.sources.formats.mdx import convert_mdx
from docmcp_lab.sources.formats.rst import convert_rst
from docmcp_lab.sources.readers import read_source
from docmcp_lab.sources.source import make_source

SYNTAX = [
    *(
        "\n",
        "\n\n",
        "\r\n",
        " ",
        "   ",
        "\t",
        "a",
        "é",
        "名",
        "\0",
        "1",
        "`",
        "``",
        "```",
        "---",
        "===",
        "== ==",
        "::",
    ),
    *(
        "# ",
        "- ",
        "#. ",
        "| ",
        "+--+",
        "+==+",
        ".. ",
        "_",
        ":ref:",
        ":a: ",
        ">>> ",
        "[",
        "](",
        ")",
        "{",
        "}",
        '"',
    ),
    *(
        "<A",
        "<A>",
        "</A>",
        "/>",
        " title=",
        " code=",
        "import ",
        "export const ",
        "{/*",
        "*/}",
        "<page>\n",
        "</page>",
    ),
    *("url: ", "Source: ", "http://[", "/a", "title: ", "&a ", "*a", "!!x ", "<SYSTEM>", "? "),
    *(
        f".. {name}:: "
        for name in ("note", "code", "csv-table", "list-table", "include", "toctree", "|a| replace")
    ),
]
texts = st.lists(st.sampled_from(SYNTAX), max_size=40).map("".join)
WORDS = [
    "p",
    "pre",
    "a",
    "ul",
    "table",
    "tr",
    "td",
    "section",
    "h2",
    "NavLink",
    "TabPane",
    "code",
    "markdown",
    "x\n",
]
KEYS = [
    "href",
    "eventKey",
    "rowSpan",
    "id",
    "title",
    "keywords",
    "cell_type",
    "source",
    "outputs",
    "text",
    "data",
]
data = st.recursive(
    st.sampled_from([*WORDS, None, 2, True]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
)
TAGS = "topic dita title body p ph xref keyword row entry coderef"
TAGS += " topicref mapref keydef topicmeta navtitle ditavalref"
attributes = st.dictionaries(
    st.sampled_from(
        ["id", "href", "conref", "conrefend", "conkeyref", "keyref", "keys", "morerows", "audience"]
    ),
    st.sampled_from(
        ["", "a", "a/a", "#a/a", "#./a", "a.dita", "a.dita#a/a", "m.ditamap", "..", "%", "1", "g(a)"]
    ),
    max_size=3,
).map(lambda attribute_values: "".join(f' {name}="{value}"' for name, value in attribute_values.items()))
xml = st.recursive(
    st.sampled_from(["", "text"]),
    lambda inner: st.builds(
        "<{0}{1}>{2}</{0}>".format,
        st.sampled_from(TAGS.split()),
        attributes,
        st.lists(inner, max_size=4).map("".join),
    ),
)
# Each example overwrites the same files.
reuses_directory = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def assert_readable(location):
    with suppress(SourceError):
        for content in read_source(make_source(location), location):
            assert all(page.path and isinstance(page.markdown, str) for page in content.pages)


@reuses_directory
@given(texts)
def test_any_text(write, text):
    files = dict.fromkeys(["a.md", "a.mdx", "a.rst", "llms-full.txt"], text)
    assert_readable(write(files | {"b.md": f"---\ntitle: {text}\n---\n"}))


@reuses_directory
@given(data, data)
def test_any_json(write, first, second):
    assert_readable(
        write({"toc.json": {"toc": [first]}, "a.json": {"meta": {"title": first}, "content": [second]}})
    )
    assert_readable(write({"a.ipynb": {"cells": [first, second]}, "b.ipynb": json.dumps(first)}, "notebooks"))


@reuses_directory
@given(xml, xml)
def test_any_xml(write, in_map, in_topic):
    files = {
        "m.ditamap": f'<map><topicref href="a.dita"/>{in_map}</map>',
        "a.dita": f'<topic id="a">{in_topic}</topic>',
    }
    assert_readable(write(files))


@given(texts.filter(lambda text: not set(text) & set("\0\r\t")))
def test_code_comes_through_unchanged(text):
    lines = ["start", *(line.rstrip() for line in text.split("\n")), "end"]
    block = format_code_block("\n".join(lines), "sh")
    indented = "\n".join(line and f"    {line}" for line in lines)
    assert convert_rst(f".. code-block:: sh\n\n{indented}") == f"{block}\n"
    assert convert_mdx(f"<A>\n{block}\n</A>") == f"{block}\n"


def test_yaml_aliases_and_nesting_cannot_grow():
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    page = build_markdown_page("a.md", f"---\n{bomb}title: *a59\nkeywords: *a59\ntags: *a0\n---\n# Real")
    assert (page.title, page.keywords) == ("Real", ("x",))
    assert (
        build_markdown_page("a.md", f"---\ntitle: {'[' * 30_000}{']' * 30_000}\n---\n# Real").title == "Real"
    )


@pytest.mark.parametrize(
    "files",
    [
        {"a.ipynb": "[" * 101 + "]" * 101},
        {"a.ipynb": "[" * 100_000},
        {"a.rst": "- " * 200 + "x"},
        {"a.rst": ".. include:: a.rst"},
    ],
)
def test_deep_nesting_is_refused(write, sync, files):
    with pytest.raises(SourceError, match="100 levels"):
        sync(write(files))
