import pytest

from docmcp_lab.core.text.markdown import parse_blocks, parse_headings


@pytest.mark.parametrize(
    ("source", "title", "anchor"),
    [
        ("## A _very_ *fast* path_name", "A very fast path_name", "a-very-fast-path_name"),
        ("## Q&amp;A &#8212; `a &amp; _b_`", "Q&A — a &amp; _b_", "qa--a-amp-_b_"),
        ("## Pool.__init__(*args)", "Pool.__init__(*args)", "pool__init__args"),
        ("## <a name='s3'></a>Buckets", "Buckets", "s3"),
        ("## Notes {: .no_toc }", "Notes", "notes"),
        ("## Notes {.wide #n lang=en}", "Notes", "n"),
        ("## GET /users/{id}", "GET /users/{id}", "get-usersid"),
        ("## Tool [![CI](ci.svg)](ci)", "Tool", "tool"),
        ('<h2 id="opts">All <code>options</code></h2>', "All options", "opts"),
        (
            '<div align="center">\n<H2 class=x>\n  Fish &amp;<br>chips\n</H2></div>',
            "Fish & chips",
            "fish--chips",
        ),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_heading_has_a_plain_title_and_the_sites_anchor(source, title, anchor, newline):
    markdown = f"Intro\n{source}\nText\n".replace("\n", newline)
    (heading,) = parse_headings(markdown)
    assert (heading.level, heading.title, heading.anchor) == (2, title, anchor)
    assert markdown[heading.end :].strip() == "Text"


@pytest.mark.parametrize(
    ("start", "end", "kind"),
    [
        ("<!-- draft", "-->", "text"),
        ("<pre>", "</pre>", "text"),
        ("{% comment %}", "{% endcomment %}", "text"),
        ("{% highlight sh linenos %}", "{%- endhighlight %}", "fence"),
        ("{{< highlight go >}}", "{{< / highlight >}}", "fence"),
    ],
)
def test_comments_and_template_code_hold_no_headings(start, end, kind):
    markdown = f"Run:\n{start}\n\n# clean\n<h2>x</h2>\n{end}\n## Next\n"
    assert [block.kind for block in parse_blocks(markdown)] == ["text", kind, "heading"]


@pytest.mark.parametrize("start", ["<!-- unclosed", "<!-- closed -->", "{% highlight sh %}", "`<!--`"])
def test_an_unclosed_or_one_line_block_hides_no_heading(start):
    assert [heading.title for heading in parse_headings(f"{start}\n# Kept\n")] == ["Kept"]
