from html import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from docmcp_lab.sources.html import HtmlDocument, convert_html_pages

CODE = "def f():\n\n    return 1"
LINES = ["<span>def</span><span> </span><span>f():</span>", "", "<span>    </span>return <span>1</span>"]
NUMBERED = [f'<span class="linenos">{number} </span>{line}' for number, line in enumerate(LINES, 1)]
PLAIN = "\n".join(LINES)


def format_each(template, lines=LINES):
    return "".join(template.format(line) for line in lines)


@pytest.mark.parametrize(
    "html",
    [
        f'<pre><code class="language-python">{PLAIN}\n</code><button>Copy</button></pre>',
        f'<pre data-language="python"><code>{format_each("<div><div>{}</div></div>")}</code></pre>',
        '<pre class="language-python line-numbers">'
        + format_each("<span class=token-line>{}<br></span>")
        + "</pre>",
        f'<pre class="sourceCode python">{format_each("<span class=line>{}</span>", NUMBERED)}</pre>',
        '<pre class="brush: python">' + format_each("<span class=line>{}</span>\n") + "</pre>",
        '<div class="highlight-python"><div><pre>' + "\r\n".join(NUMBERED) + "</pre></div></div>",
        '<div class="language-python"><table><tr><td class="linenos"><div><pre>1\n2\n3</pre></div></td>'
        f"<td><div><pre>{PLAIN}</pre></div></td></tr></table></div>",
        '<table><tr><td><pre><span class="lnt">1\n</span><span class="lnt">2\n</span></pre></td>'
        f'<td><pre><code data-lang="python">{PLAIN}</code></pre></td></tr></table>',
        f'<div class="language-python"><button>Copy</button><span class="lang">python</span>'
        f'<pre>{PLAIN}</pre><div class="line-numbers-wrapper"><span>1</span><br><span>2</span></div></div>',
        f'<pre class="lang-python"><span class="boring">import hidden\n</span>{PLAIN}</pre>',
        f'<pre class="lang-python"><div><div>{LINES[0]}</div></div>\n\n{LINES[2]}</pre>',
        '<pre class="lang-python"><table>'
        + format_each("<tr><td class=gutter>7</td><td>{}</td></tr>")
        + "</table></pre>",
    ],
)
def test_code_is_exactly_as_displayed(convert, html):
    assert convert(html) == f"```python\n{CODE}\n```"


@pytest.mark.parametrize("html", ["<pre>1\n2</pre>", '<pre class="line-numbers"><code>1\n2</code></pre>'])
def test_output_that_is_only_numbers_is_not_a_gutter(convert, html):
    assert convert(html) == "```\n1\n2\n```"


def test_code_in_a_note_is_not_prefixed(convert):
    markdown = convert('<div class="note"><p>Run:</p><pre>a\n  b</pre><p>Done.</p></div>')
    assert markdown == "> **Note**\n>\n> Run:\n\n```\na\n  b\n```\n\n> Done."


WRAPPERS = [
    "<ul><li>{}</li></ul>",
    "<ol><li>Step{}after</li></ol>",
    "<blockquote>{}</blockquote>",
    '<div class="admonition warning">{}</div>',
    "<table><tr><th>A</th><th>B</th></tr><tr><td>x</td><td>{}</td></tr></table>",
    "<dl><dt>term</dt><dd>{}</dd></dl>",
    "<details><summary>More</summary>{}</details>",
    "<b>{}</b>",
    '<a href="x">{}</a>',
]


@given(
    st.lists(st.sampled_from([*"a \n<>&*#|\\é", "```", "~~~", "    ", "- "])).map("".join),
    st.lists(st.sampled_from(WRAPPERS), max_size=4),
)
def test_any_code_survives_in_any_container(code, wrappers):
    code = f"start{code}end"
    html = f"<pre>{escape(code)}</pre>"
    for wrapper in wrappers:
        html = wrapper.format(html)
    (page,) = convert_html_pages([HtmlDocument("page", html)])
    tokens = MarkdownIt().parse(page.markdown)
    assert [token.content for token in tokens if token.type == "fence"] == [f"{code}\n"]
