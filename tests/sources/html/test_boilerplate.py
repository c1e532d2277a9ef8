import pytest

from docmcp_lab.sources.html import HtmlDocument, convert_html_pages

BANNER = "<p>We bake cookies to improve your visit.</p><a href='/ok'>Accept</a>"
FOOTER = "Copyright Acme Inc. All rights reserved."
LAYOUTS = {
    "main": "<div>{banner}</div><div>{menu}</div>"
    "<main>{content}<div>Was this useful?</div></main><p>{footer}</p>",
    "named": "<div class='cookie-banner'>{banner}</div><div id='sidebar'>{menu}</div>"
    "{content}<footer>{footer}</footer>",
    "unnamed": "<div><div class='a'><div>{menu}</div><div>{content}</div></div>"
    "<div>{banner}</div></div><p>{footer}</p>",
    "flat": "<div>{banner}</div>{menu}{content}<hr><p>{footer}</p>",
    "table": "<table><tr><td>{menu}</td><td>{content}</td></tr><tr><td>{banner}{footer}</td></tr></table>",
}


def build_content(number):
    return (
        f"<h1>Topic {number}</h1><p>Run the following command:</p><pre>make</pre><h2>Notes</h2>"
        f"<p>Only page {number} says this.</p><h2>See also</h2><ul><li><a href='/x'>Index</a></li></ul>"
    )


def build_expected_markdown(number):
    return (
        f"# Topic {number}\n\nRun the following command:\n\n```\nmake\n```\n\n## Notes\n\n"
        f"Only page {number} says this.\n\n## See also\n\n- [Index](/x)\n"
    )


def convert_site(layout, contents):
    documents = []
    for number, text in enumerate(contents):
        links = [f"<li><a href='/{index}'>Menu item {index}</a></li>" for index in range(200)]
        links.insert(number, f"<li><a href='#s'>Open section of {number}</a></li>")
        html = layout.format(banner=BANNER, menu=f"<ul>{''.join(links)}</ul>", content=text, footer=FOOTER)
        documents.append(HtmlDocument(f"{number}.html", html))
    return [page.markdown for page in convert_html_pages(documents)]


@pytest.mark.parametrize("pages", [3, 30])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_sidebar_banner_and_footer_are_removed_and_repeated_content_is_kept(layout, pages):
    assert convert_site(LAYOUTS[layout], map(build_content, range(pages))) == list(
        map(build_expected_markdown, range(pages))
    )


def test_markup_is_enough_for_a_single_page():
    assert convert_site(LAYOUTS["named"], [build_content(0)]) == [build_expected_markdown(0)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_edited_page_changes_no_other(layout):
    for edited in range(4):
        contents = [
            "<h1>New</h1><p>All new.</p>" if index == edited else build_content(index) for index in range(4)
        ]
        expected = [
            "# New\n\nAll new.\n" if index == edited else build_expected_markdown(index) for index in range(4)
        ]
        assert convert_site(LAYOUTS[layout], contents) == expected


def test_copies_of_one_page_keep_their_content():
    html = "<div><div><h1>Same</h1><p>One.</p><p>Two.</p></div></div>"
    pages = convert_html_pages(HtmlDocument(str(number), html) for number in range(5))
    assert {page.markdown for page in pages} == {"# Same\n\nOne.\n\nTwo.\n"}


@pytest.mark.parametrize(
    "html",
    [
        "<section id='navigation'><h2>Menus</h2><p><a href='x'>Kept text</a></p></section>",
        "<div class='section' id='footer'><h2>Footers</h2><p>Kept text</p></div>",
        "<aside class='sidebar'><p>Kept text, in a box beside the rest.</p></aside>",
        "<div class='has-footer'><p>Kept text</p></div>",
        "<blockquote><p>Quote.</p><footer>Kept text</footer></blockquote>",
        "<form><h2>Whole page</h2><p>Kept text</p></form>",
        "<h3><button aria-expanded='false'>Kept text</button></h3>",
    ],
)
def test_content_that_is_named_like_navigation_is_kept(convert, html):
    assert "Kept text" in convert(f"<h1>Title</h1>{html}")


def test_rustdoc_buttons_are_removed(convert):
    html = (
        "<h1>Cell</h1><a class=srclink href=cell.rs.html>source</a><a id=toggle-all-docs href=#>[−]</a>"
        "<details open><summary class=hideme>Expand description</summary><p>A mutable place.</p></details>"
        "<a class=test-arrow href=play>Run</a>"
    )
    assert convert(html) == "# Cell\n\nA mutable place."
