import pytest

from docmcp_lab.core.text.markdown import parse_blocks
from docmcp_lab.sources.html import HtmlDocument, convert_html_pages


@pytest.mark.parametrize(
    ("name", "fences", "tables", "tabs", "navigation"),
    [
        ("docusaurus-install", 16, 0, ("npm", "yarn", "pnpm", "bun"), "Edit this page"),
        ("docusaurus-options", 9, 27, (), "Edit this page"),
        ("mkdocs-material-training", 6, 2, ("Table",), "Table of contents"),
        ("vitepress-spies", 4, 0, (), "On this page"),
        ("vitepress-fake-timers", 10, 1, (), "On this page"),
        ("starlight-quickstart", 16, 0, ("macOS", "Ubuntu / Debian", "Other"), "Section titled"),
        ("starlight-platforms", 1, 1, (), "On this page"),
        ("mdbook-markdown", 13, 2, (), "Keyboard shortcuts"),
        ("sphinx-furo-local-model", 8, 2, (), "Back to top"),
    ],
)
def test_pages_of_real_generators(shared, name, fences, tables, tabs, navigation):
    html = (shared / "samples" / "html" / f"{name}.html").read_text("utf-8")
    (page,) = convert_html_pages([HtmlDocument(name, html)])
    kinds = [block.kind for block in parse_blocks(page.markdown)]
    assert (kinds.count("fence"), kinds.count("table")) == (fences, tables)
    assert all(f"**{label}**\n" in page.markdown for label in tabs)
    assert ("> **" in page.markdown) == (name != "vitepress-fake-timers")
    assert navigation in html
    assert navigation not in page.markdown
    assert page.markdown.startswith("# ")
