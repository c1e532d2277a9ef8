"""reStructuredText to Markdown.

docutils is not used: it drops the content of directives that only Sphinx or an extension defines, and is
many times slower.
"""

from docmcp_lab.sources.formats.rst.parser import convert_rst

__all__ = ["convert_rst"]
