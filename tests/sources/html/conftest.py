import pytest

from docmcp_lab.sources.html import HtmlDocument, convert_html_pages


@pytest.fixture
def convert():
    """The Markdown of a page whose main content is `html`."""

    def convert_html(html, url=""):
        (page,) = convert_html_pages([HtmlDocument("page.html", f"<!doctype html><main>{html}</main>", url)])
        return page.markdown.removesuffix("\n")

    return convert_html
