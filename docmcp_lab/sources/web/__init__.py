"""Documentation websites, read by the built-in crawler or by Firecrawl."""

from docmcp_lab.sources.web.reader import read_website

__all__ = ["read_website"]
