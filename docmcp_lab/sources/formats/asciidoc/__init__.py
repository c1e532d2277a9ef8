"""AsciiDoc to Markdown, with includes, attributes and conditionals.

No maintained Python library does this, and pandoc ignores conditionals and tagged regions.
"""

from docmcp_lab.sources.formats.asciidoc.parser import ConvertedDocument, convert_asciidoc

__all__ = ["ConvertedDocument", "convert_asciidoc"]
