"""The stored text must say what a browser displays."""

import pytest

from docmcp_lab.core.text.markdown import parse_headings, strip_link_targets
from docmcp_lab.sources.formats.writing import format_item_label
from docmcp_lab.sources.html import HtmlDocument, convert_html_pages


def convert_document(html):
    (page,) = convert_html_pages([HtmlDocument("page.html", html)])
    return page


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<p>CO<sub>2</sub> at 10<sup>-3</sup></p>", "CO~2~ at 10^-3^"),
        ("<p>Up to <code>2<sup>31</sup></code></p>", "Up to `2^31^`"),
        ("<pre>max = 2<sup>8</sup></pre>", "```\nmax = 2^8^\n```"),
        ('<p>5<span style="vertical-align: super">2</span></p>', "5^2^"),
        ('<p>Costs 7<sup><a href="#n">1</a></sup></p>', "Costs 7[1](#n)"),
        ('<p><b style="text-decoration:line-through">9</b> 7</p>', "**~~9~~** 7"),
        ('<p>Use <code class="line-through">old</code> new</p>', "Use ~~`old`~~ new"),
        ('<a class="line-through" href="v1">v1</a>', "[~~v1~~](v1)"),
        ('<ul class="strike"><li>a<li><p>b</ul>', "- ~~a~~\n\n- ~~b~~"),
        ("<style>.was{text-decoration:line-through}</style><p><span class=was>3</span> 4</p>", "~~3~~ 4"),
        (r"<p>So \(a_{[i]} \, b &lt;c\) holds.</p>", r"So \(a_{[i]} \, b <c\) holds."),
        (r"<div>$$x \\ \{y\}$$</div>", r"$$x \\ \{y\}$$"),
        (r'<p><span class="math inline">\{n\}</span></p>', r"$\{n\}$"),
        (r'<p>Is <script type="math/tex">\;x</script></p>', r"Is $\;x$"),
        ("<p><code>List&lt;<a href=s>String</a>&gt;</code></p>", "`List<String>`"),
    ],
)
def test_inline_styling_keeps_its_meaning(convert, html, expected):
    assert convert(html) == expected


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<ol><li value=200>OK<li>Created<li value=404><p>Gone</ol>", "200. OK\n\n201. Created\n\n404. Gone"),
        ("<ol reversed><li>c<li>b<li>a</ol>", "3. c\n2. b\n1. a"),
        ("<ol type=a start=2><li>x<li>y</ol>", "- b. x\n- c. y"),
        ('<ol style="list-style-type: upper-roman" start=3><li>x<li>y</ol>', "- III. x\n- IV. y"),
    ],
)
def test_list_items_keep_their_labels(convert, html, expected):
    assert convert(html).split() == expected.split()


def test_letters_and_roman_numerals_continue():
    assert [format_item_label(number, "A") for number in (26, 27, 703)] == ["Z", "AA", "AAA"]
    assert [format_item_label(number, "i") for number in (9, 1994, 4000)] == ["ix", "mcmxciv", "4000"]


@pytest.mark.parametrize(
    "html",
    [
        "<span class=hidden>id-7</span>",
        '<p class="mt-2 d-none">id-7</p>',
        '<div style="VISIBILITY: hidden">id-7</div>',
        "<style>/* x */ @media print{a{top:0}} .debug,#z{display:none}</style><div class=debug>id-7</div>",
        "<span role=tooltip>id-7</span>",
    ],
)
def test_text_that_is_never_displayed_is_removed(convert, html):
    assert convert(f"<p>Shown.</p>{html}") == "Shown."


@pytest.mark.parametrize(
    "html",
    [
        "<button aria-controls=a>Why?</button><hr><div id=a hidden>Because.</div>",
        "<button class=accordion>Why?</button><div style='display:none'>Because.</div>",
        "<h3><button>Why?</button></h3><p class=hidden>Because.</p>",
        "<div class=header><a data-bs-toggle=collapse href=#a>Why?</a></div><p id=a class=d-none>Because.",
        "<div class=faq-header><a href=#a>Why?</a></div><div id=a hidden>Because.</div>",
        "<p>Why?</p><div hidden=until-found>Because.</div>",
        "<p>Why?</p><div class='hidden md:block'>Because.</div>",
        "<style>.a{display:none} .open .a{display:block}</style><p>Why?</p><div class=a>Because.</div>",
        "<style>@media print{.a{display:none}}</style><p>Why?</p><div class=a>Because.</div>",
    ],
)
def test_collapsed_content_and_its_label_are_kept(convert, html):
    assert [word for word in strip_link_targets(convert(html)).split() if word.strip("#-")] == [
        "Why?",
        "Because.",
    ]


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<p>Press <b><button>Apply</button></b> twice.</p>", "Press **Apply** twice."),
        ("<p>Press <input type=submit value=Send>.</p>", "Press Send."),
        ("<p>Open <svg role=img><title>Settings</title></svg> first.</p>", "Open Settings first."),
        ("<p>Run it <button class=copy-btn>Copy</button></p><button>Share</button>", "Run it"),
    ],
)
def test_controls_are_kept_only_as_words_of_a_sentence(convert, html, expected):
    assert convert(html) == expected


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("<svg><title>Included</title></svg>", "Included"),
        ("<svg aria-hidden=true class=check></svg><span class=sr-only>Yes</span>", "Yes"),
        ("<span title=Partial><i class=icon></i></span>", "Partial"),
        ("<i class='fa fa-check'></i>", "✓"),
        ("<svg class='lucide lucide-x'></svg>", "✗"),
        ("<button>Restore</button>", "Restore"),
        ("<input type=checkbox checked disabled>", "✓"),
        ("<i class='fa fa-check'></i> Daily", "Daily"),
    ],
)
def test_an_icon_that_is_a_cells_value_becomes_text(convert, cell, expected):
    markdown = convert(f"<table><tr><th>Feature<th>Pro<tr><td>Backups<td>{cell}</table>")
    assert markdown.splitlines()[2] == f"| Backups | {expected} |"


def test_header_rows_merge_and_spanning_values_repeat(convert):
    markdown = convert(
        "<table><tr><th colspan=3>Disks<tr><th rowspan=2>Tier<th colspan=2>IOPS<tr><th>Read<th>Write"
        "<tr><th colspan=3>Local<tr><td>ssd<td colspan=2 rowspan=2><b>9</b><tr><td>nvme</table>"
    )
    assert "Disks" in markdown.splitlines()[0]
    assert markdown.splitlines()[2:] == [
        "| Tier | IOPS: Read | IOPS: Write |",
        "| --- | --- | --- |",
        "| Local |  |  |",
        "| ssd | **9** | **9** |",
        "| nvme | **9** | **9** |",
    ]


@pytest.mark.parametrize(
    "html",
    [
        "<div class=summary-table><div class=table-header>A</div><div class=table-header>B</div>"
        "<div>1</div><div> <div>2</div></div></div>",
        "<div role=table><div role=row><b role=columnheader>A</b><b role=columnheader>B</b></div>"
        "<div role=row><i role=cell>1</i><i role=cell>2</i></div></div>",
    ],
)
def test_a_grid_of_divs_becomes_a_table(convert, html):
    assert convert(html) == "| A | B |\n| --- | --- |\n| 1 | 2 |"


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<pre><code>a</code><code> b</code></pre>", "a\n b"),
        ("<pre><span style='display:block'>a</span><span style='display:block'>b</span></pre>", "a\nb"),
        ("<pre><code class=prompt>$ </code><code class=input>ls</code></pre>", "$ ls"),
        ("<div><div class=cm-line>a</div><div class=cm-line> b</div></div>", "a\n b"),
        (
            "<div class=fragment><div class=line><span class=lineno>1</span>f(<a href=x>*p</a>);</div>\n"
            "<div class=line> </div><div class=line>g();</div><div class=ttc>Defined at x.c</div></div>",
            "f(*p);\n\ng();",
        ),
        ('<pre class="fn">fn f()<span class="where">where T: Eq</span></pre>', "fn f()\nwhere T: Eq"),
    ],
)
def test_code_keeps_the_lines_that_css_gives_it(convert, html, expected):
    assert convert(html) == f"```\n{expected}\n```"


def test_a_doxygen_page_has_its_title_and_whole_signatures():
    page = convert_document(
        "<div class=header><div class=summary><a href=#m>Members</a></div><div class=headertitle>"
        "<div class=title>Fan Struct<div class=ingroups>Cooling</div></div></div></div>"
        "<table class=memberdecls><tr><td>void&nbsp;<td>spin (int rpm)<tr><td>&nbsp;<td>Spins.</table>"
        "<table class=memname><tr><td>void spin<td>(<td>int&nbsp;<td><em>rpm</em>"
        "<tr><td><td>)<td>const</table>"
    )
    assert page.title == "Fan Struct"
    assert " ".join(page.markdown.split()) == (
        "# Fan Struct Cooling void spin (int rpm) Spins. `void spin(int rpm) const`"
    )


def test_headings_in_a_layout_list_start_sections(convert):
    items = "".join(f"<li><section><h3>{name}</h3><p>Text.</p></section>" for name in ("open", "close"))
    headings = parse_headings(convert(f"<ul><li><h2>Methods</h2><ul>{items}</ul></ul>"))
    assert [heading.title for heading in headings] == ["Methods", "open", "close"]


def test_streamed_content_replaces_its_fallback():
    page = convert_document(
        '<main><h1>Keys</h1><!--$?--><template id="B:3"></template><!--$--><p>Wait</p><!--/$-->More<!--/$-->'
        '<p>End.</p></main><div hidden id="S:1"><p>Rotate.</p><template id="P:2"></template></div>'
        '<div hidden id="S:2"><p>Revoke.</p></div><script>$RS("S:2","P:2");$RC("B:3","S:1")</script>'
    )
    assert page.markdown == "# Keys\n\nRotate.\n\nRevoke.\n\nEnd.\n"


@pytest.mark.parametrize(
    "html",
    [
        "<div id=feedback><h2>Feedback</h2><p>Kept text</p></div>",
        "<h2>The footer</h2><div class=footer><p>Kept text</p></div>",
        "<main><section class=cookie-consent><h2>Asking visitors</h2><p>Kept text</p></section></main>",
        "<form><input type=hidden><span>Kept text</span></form>",
    ],
)
def test_content_in_a_wrapper_named_like_a_control_is_kept(html):
    footer = "<div class=footer><h3>Us</h3><p>Acme</p></div><form><label>Mail</label><input></form>"
    markdown = convert_document(html + footer * ("<form" not in html)).markdown
    assert "Kept text" in markdown
    assert "Acme" not in markdown
    assert "Mail" not in markdown


@pytest.mark.parametrize(
    ("layout", "values"),
    [
        ("<div><h1>{0}</h1></div><div class=api>{1}</div><div><p>About {0}.</p></div>", ["Stable"] * 4),
        ("<h1>{0}</h1><p>About {0}.</p><div class=api>{1}</div>", ["Stable"] * 4 + ["Beta"]),
        ("<div><div><span class=mod>{1}</span> <span class=name>{0}</span></div></div>", ["public"] * 4),
    ],
)
def test_a_value_that_many_pages_share_is_content(layout, values):
    documents = [
        HtmlDocument(
            str(index), f"<main>{layout.format(f'Endpoint{index}', value)}<div>Helpful?</div></main>"
        )
        for index, value in enumerate(values)
    ]
    for page, value in zip(convert_html_pages(documents), values, strict=True):
        assert value in page.markdown
        assert "Helpful?" not in page.markdown
