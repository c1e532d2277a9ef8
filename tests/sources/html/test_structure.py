import pytest
from hypothesis import given
from hypothesis import strategies as st

from docmcp_lab.core.records import Page, Problem
from docmcp_lab.core.text.markdown import parse_headings
from docmcp_lab.sources.html import HtmlDocument, convert_html_pages
from docmcp_lab.sources.html.document import MAX_CHARACTERS

TOOLS = ("pip", "conda", "uv")


def format_each(template, tools=TOOLS):
    return "".join(template.format(tool, code=f"<pre>{tool} install x</pre>") for tool in tools)


def convert_document(html, path="page.html"):
    (result,) = convert_html_pages([HtmlDocument(path, html)])
    return result


RADIO = '<input type="radio" id="{0}">'
LABEL = '<label for="{0}">{0}</label>'


@pytest.mark.parametrize(
    "html",
    [
        f"<ul role=tablist>{format_each('<li role=tab>{0}')}</ul>"
        f"<div>{format_each('<div role=tabpanel hidden>{code}</div>')}</div>",
        "<div><div role=tablist>"
        + format_each("<button role=tab aria-controls={0}>{0}</button>", TOOLS[::-1])
        + "</div></div>"
        + format_each('<div role=tabpanel id={0} style="display:none">{code}</div>'),
        f"<div>{format_each(RADIO)}<div>{format_each(LABEL)}</div>"
        f"<div>{format_each('<div class=tabbed-block>{code}</div>')}</div></div>",
        f"<div><div>{format_each(RADIO + LABEL)}</div><div>{format_each('<div>{code}</div>')}</div></div>",
        f"<div>{format_each(RADIO + LABEL + '<div>{code}</div>')}</div>",
        f"<div>{format_each(RADIO + LABEL)}{format_each('<section>{code}</section>')}</div>",
        f"<ul class='nav nav-tabs'>{format_each('<li><a href=#{0}>{0}</a>')}</ul>"
        f"<div>{format_each('<div class=tab-pane id={0}>{code}</div>')}</div>",
    ],
)
def test_every_tab_is_kept_under_its_label(convert, html):
    assert convert(html) == "\n\n".join(f"**{tool}**\n\n```\n{tool} install x\n```" for tool in TOOLS)


@pytest.mark.parametrize(
    ("html", "title", "anchor"),
    [
        ('<h2 id="c">C#</h2>', "C#", "c"),
        ('<h2>Set up<a class="headerlink" href="#install">¶</a></h2>', "Set up", "install"),
        ("<h2>Set up ¶</h2>", "Set up", "set-up"),
        ('<h2 id="x"><a href="#x">Set <code>up</code></a></h2>', "Set up", "x"),
        ('<div class="header"><h2><a href="#x" id="x">Set up</a></h2></div>', "Set up", "x"),
        ('<section id="S1"><div><h2>Set up</h2></div></section>', "Set up", "S1"),
        ('<a name="old"></a><h2>Set up</h2>', "Set up", "old"),
        (
            '<div><h2 id="y">Set up</h2><a href="#y"><span>Section titled Set up</span></a></div>',
            "Set up",
            "y",
        ),
    ],
)
def test_headings_keep_their_text_and_anchor(convert, html, title, anchor):
    markdown = convert(html)
    assert [(heading.title, heading.anchor) for heading in parse_headings(markdown)] == [(title, anchor)]
    assert "¶" not in markdown
    assert "\n" not in markdown


def test_an_anchor_is_written_only_where_it_differs(convert):
    assert convert('<h2 id="use">Use</h2><h2 id="id1">Use</h2>') == "## Use\n\n## Use {#id1}"


def test_api_definitions_become_headings(convert):
    markdown = convert(
        '<h1>Queues</h1><dl><dt id="q.Queue.put"><span class="sig-name">put</span>'
        "(<em>*items</em>, <em>**kw</em>)"
        '<a class="headerlink" href="#q.Queue.put">¶</a></dt><dd><p>Add them.</p></dd></dl>'
    )
    assert markdown == "# Queues\n\n## `q.Queue.put` {#q.Queue.put}\n\n`put(*items, **kw)`\n\nAdd them."


@pytest.mark.parametrize(
    "box",
    [
        '<div class="admonition warning"><p class="admonition-title">Warning</p> <p>Hot.</p></div>',
        '<div class="warning"><h3>Warning</h3><p>Hot.</p></div>',
        '<aside class="callout callout-warning"><p>Hot.</p></aside>',
        '<details class="warning"><summary>Warning</summary><p>Hot.</p></details>',
        '<div class="admonitionblock"><table><tr><td>Warning</td><td>Hot.</td></tr></table></div>',
    ],
)
def test_admonitions_stay_separate_and_keep_their_title(convert, box):
    quote = "> **Warning**\n>\n> Hot."
    assert convert(f"<p>Before.</p>{box}{box}") == f"Before.\n\n{quote}\n\n{quote}"


def test_tables_repeat_cells_that_span_rows(convert):
    markdown = convert(
        "<table><tr><th>Flag<th>Value<th>Since<tr><td rowspan=2>-v<td><code>a|b</code><td rowspan=2>1.0"
        "<tr><td>c</table>"
    )
    assert markdown.splitlines()[2:] == ["| -v | `a\\|b` | 1.0 |", "| -v | c | 1.0 |"]


def test_a_table_of_links_without_a_header_is_still_a_table(convert):
    row = '<tr><td><a href="a">a</a></td><td><a href="b">b</a></td></tr>'
    assert convert(f'<table border="0">{row * 2}</table>').splitlines()[1:] == [
        "| --- | --- |",
        "| [a](a) | [b](b) |",
    ]


def test_a_heading_that_opens_a_collapsible_is_a_heading(convert):
    heading = '<section><a href="#m"></a><h4>fn m()</h4></section>'
    assert (
        convert(f"<details><summary>{heading}</summary><p>Does.</p></details>") == "#### fn m() {#m}\n\nDoes."
    )


def test_hidden_notices_are_removed_and_collapsed_paragraphs_are_kept(convert):
    assert convert("<div hidden>For robots</div><div hidden><p>An answer.</p></div>") == "An answer."


def test_links_are_kept_and_absolute_when_the_page_has_a_url(convert):
    html = '<p><a href="../b.html#c" title="t">b</a> <a href="javascript:go()">go</a> '
    html += '<img src="data:," alt="pic"></p>'
    assert convert(html) == "[b](../b.html#c) go pic"
    assert convert(html, "https://docs.example/x/y/a.html") == "[b](https://docs.example/x/b.html#c) go pic"


def test_formulas_become_tex(convert):
    html = (
        '<p>So <span><math><semantics><mi>x</mi><annotation encoding="application/x-tex">x^2</annotation>'
        '</semantics></math><span class="katex-html">x2</span></span>.</p>'
    )
    assert convert(html) == "So $x^2$."


def test_a_title_printed_above_h1_sections_is_the_title():
    sections = "<h1>1. Syntax</h1><p>Text.</p><h1>2. History</h1><p>More.</p>"
    page = convert_document(f"<title>UPSERT</title><div>UPSERT</div>{sections}")
    assert (page.title, page.markdown.split("\n")[0]) == ("UPSERT", "# 1. Syntax")
    assert convert_document(f"<title>Acme manual</title>{sections}").title == "1. Syntax"


def test_metadata_comes_from_the_head():
    page = convert_document(
        '<html lang="de"><title>Größe | Acme</title><meta name="Description" content="Wie groß">'
        '<meta name="keywords" content="a, b"><h1><a href="/">Acme</a></h1><h2>Größe</h2><p>Text.</p>'
    )
    assert (page.title, page.description, page.keywords, page.language) == (
        "Größe",
        "Wie groß",
        ("a", "b"),
        "de",
    )


@pytest.mark.parametrize(
    ("html", "reason"),
    [
        ("<div>" * 600 + "x", "nest"),
        ("<div>" * 1_000_000, "nest"),
        ("<span/><!-- </span> -->" * 100_000, "nest"),
        (" " * (MAX_CHARACTERS + 1), "characters"),
    ],
    ids=["deep", "deepest", "disguised", "large"],
)
def test_pages_past_a_limit_fail(html, reason):
    problem = convert_document(html)
    assert problem.kind == "failed"
    assert reason in problem.reason


def test_a_long_page_without_end_tags_is_not_deep():
    assert convert_document("<ul>" + "<li>item<br>" * 12_000).markdown.count("item") == 12_000


@pytest.mark.parametrize(
    ("path", "html"),
    [
        ("a.html", ""),
        ("a.html", "<frameset><frame src=b.html></frameset>"),
        ("a.html", '<meta http-equiv="refresh" content="0;URL=b.html"><p>Redirecting</p>'),
        ("genindex-A.html", "<h1>Index</h1>"),
    ],
)
def test_pages_without_content_are_skipped(path, html):
    assert convert_document(html, path).kind == "skipped"


HTML_FRAGMENTS = [
    *(
        f"<{tag}>"
        for tag in ("table", "tr", "td rowspan=3", "th", "pre", "h1", "h2 id=a", "main", "nav", "dl", "p")
    ),
    *("<div class=note>", "<div class=sidebar>", "<ul role=tablist>", "<li role=tab>", "<div role=tabpanel>"),
    *(
        "<dt id=f>",
        "<b class=sig-name>",
        "<a href=#a>",
        "<a>",
        "<input type=radio id=r>",
        "<label for=r>",
        "<br>",
    ),
    *(
        "<span class=linenos>",
        "<svg>",
        "<script>",
        "</div>",
        "</pre>",
        "</table>",
        "</a>",
        "text",
        "1",
        "\0",
        "¶",
    ),
]


@given(st.lists(st.lists(st.sampled_from(HTML_FRAGMENTS), max_size=40).map("".join), max_size=4))
def test_any_malformed_html_gives_one_result_for_each_document(documents):
    results = list(
        convert_html_pages(HtmlDocument(str(number), html) for number, html in enumerate(documents))
    )
    assert [result.path for result in results] == [str(number) for number in range(len(documents))]
    assert all(
        isinstance(result, Page) or (isinstance(result, Problem) and result.kind == "skipped")
        for result in results
    )
    assert not any("\U0010fffd" in result.markdown for result in results if isinstance(result, Page))
