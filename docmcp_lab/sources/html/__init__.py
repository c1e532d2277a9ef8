"""HTML to Markdown: a page's main content, without navigation and boilerplate."""

from docmcp_lab.sources.html.document import HtmlDocument
from docmcp_lab.sources.html.extract import convert_html_pages

__all__ = ["HtmlDocument", "convert_html_pages"]
